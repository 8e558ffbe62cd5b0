"""Reading and writing the table of predictions or labels."""

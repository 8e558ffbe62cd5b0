"""A reader per layout of a dataset's labels."""

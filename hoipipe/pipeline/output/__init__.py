"""What commands write and print: results, tables, pictures, labels to correct, and the rule for files."""

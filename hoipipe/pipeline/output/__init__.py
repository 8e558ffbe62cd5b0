"""What commands write and print, and the rule that keeps them from overwriting users' files."""

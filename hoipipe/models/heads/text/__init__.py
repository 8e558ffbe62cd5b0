"""The text head."""

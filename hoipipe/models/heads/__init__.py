"""Networks that score person-object pairs."""

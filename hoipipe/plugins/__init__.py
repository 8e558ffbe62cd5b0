"""Users' own code: finding it by name, hashing it for keys, and importing it."""

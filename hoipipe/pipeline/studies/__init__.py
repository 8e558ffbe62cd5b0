"""Studies: their files, their runs and their tables. The TOML files are the shipped ones."""

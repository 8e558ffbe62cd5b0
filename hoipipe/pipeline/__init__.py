"""The Python API and the commands, and the runs behind both."""

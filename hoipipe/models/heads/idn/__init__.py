"""The Integration-Decomposition Network."""

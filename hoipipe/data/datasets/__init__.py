"""Readers of datasets' labels, one for each layout on disk."""

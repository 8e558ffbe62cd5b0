"""Evaluation protocols, error diagnosis and intervals."""

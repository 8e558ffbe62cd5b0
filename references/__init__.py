"""Slow, literal forms of the fast paths, and random inputs for both. Tests and benchmarks share them."""

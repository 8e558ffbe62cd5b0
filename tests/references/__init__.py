"""Slow, literal forms of the fast paths. The benchmarks use them as baselines too."""

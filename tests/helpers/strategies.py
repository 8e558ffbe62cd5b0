"""Hypothesis's ways to seed a test."""

import numpy as np
from hypothesis import strategies as st

seeds = st.integers(0, 10**6)
generators = seeds.map(np.random.default_rng)

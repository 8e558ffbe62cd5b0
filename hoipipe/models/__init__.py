"""Perception models, heads and the algorithms around them."""

"""Typed settings, by stage and by head, and the recipes that give them values."""

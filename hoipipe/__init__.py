"""Find person, action, object triplets in photographs."""

__version__ = "0.1.0"

"""A run: the stage graph of some settings on some images, its checks, and what it finds."""

"""Dataset readers, the image loader and box geometry."""

"""Finding and downloading pretrained weights, without importing torch."""

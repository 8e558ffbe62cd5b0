"""The pretrained networks, and how they run. Everything here imports torch."""

"""The seven stages: read artifacts, compute, write artifacts."""

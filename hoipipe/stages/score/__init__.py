"""The score stage: per image, each factor of the final score for every candidate triplet."""

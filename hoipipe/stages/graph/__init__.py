"""The building blocks of the stages: nodes, their tasks and sources, and the images' fingerprints."""

"""What every stage is built from: nodes, their tasks, and the images' fingerprints."""

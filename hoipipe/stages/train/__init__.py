"""The train stage: from cached inputs and labels to a model file."""

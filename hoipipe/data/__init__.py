"""The in-memory types of datasets, and readers of labels, detections, predictions and images."""

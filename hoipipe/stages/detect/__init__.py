"""The detect stage: raw boxes, the selection among them, and its masks and keypoints."""

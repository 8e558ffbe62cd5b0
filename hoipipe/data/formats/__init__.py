"""A reader, and a writer, per file format of detections and predictions."""

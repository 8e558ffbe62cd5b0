"""Readers and writers of other tools' files of labels, detections and predictions."""

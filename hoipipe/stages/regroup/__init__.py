"""The regroup stage: constants fitted for the run, then each image's predictions."""

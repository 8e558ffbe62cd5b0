"""Checks of labels, results files and predictions, which `check` and every run share."""

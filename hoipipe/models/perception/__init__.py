"""Detectors, segmenters, pose estimators and backbones."""

"""Networks that compute nothing, for timing all that surrounds a network."""

import atexit
import time
from pathlib import Path

import numpy as np
import torch

import hoipipe


class Sleeping:
    """Takes `seconds` an image and no processor, as a GPU does. At exit it writes its busy share."""

    class Settings(hoipipe.OwnSettings):
        seconds: float = 0
        channels: int = 768
        report: str = ""  # the start of a file's path

    def __init__(self, settings, device):
        super().__init__(settings, device)
        self.spans = []
        if settings.report:
            atexit.register(self._report)

    def _work(self, images):
        began = time.perf_counter()
        time.sleep(self.settings.seconds * len(images))
        self.spans.append((began, time.perf_counter()))

    def _report(self):
        busy = sum(end - start for start, end in self.spans)
        Path(f"{self.settings.report}.share").write_text(
            str(busy / (self.spans[-1][1] - self.spans[0][0]))
        )


class StandInDetector(Sleeping, hoipipe.Detector):
    """100 boxes, of which a usual photograph's worth are sure: 3 people and 6 objects."""

    def detect(self, images):
        self._work(images)
        corners = np.random.default_rng(0).uniform(0, 0.5, (100, 4)) + np.array([0, 0, 0.5, 0.5])
        names = ["person"] * 3 + ["cup", "bicycle", "chair", "horse", "kite", "book"] + ["cup"] * 91
        scores = np.where(np.arange(100) < 9, 0.9, 0.01)
        return [
            hoipipe.DetectedBoxes.of(corners * np.tile(own.size, 2), scores, names)
            for own in images
        ]


class StandInPoses(hoipipe.PoseEstimator):
    def estimate_poses(self, image, people):
        shares = np.random.default_rng(image.row).random((len(people), 17, 2))
        points = people.box[:, None, :2] * shares + people.box[:, None, 2:] * (1 - shares)
        return np.concatenate([points, np.ones((len(people), 17, 1))], -1)


class StandInBackbone(Sleeping, hoipipe.Backbone):
    """Maps of the default backbone's size."""

    def __init__(self, settings, device):
        super().__init__(settings, device)
        self.values = torch.randn(settings.channels, 21, 28)

    def feature_maps(self, images):
        self._work(images)
        return [hoipipe.FeatureMap(self.values, self.values[:, 0, 0]) for _ in images]

"""The version of each piece of code whose results are cached. It is part of their keys.

Raise one when a change moves that code's results, or the cache goes on serving the old ones.
`tests/test_versions.py` fails until that is done.
"""

VERSIONS = {
    # The kinds of artifact
    "boxes": 1,
    "selection": 1,
    "masks": 1,
    "keypoints": 1,
    "object_parts": 1,
    "body_parts": 1,
    "maps": 1,
    "crops": 1,
    "part_crops": 1,
    "close_ups": 1,
    "models": 1,
    "scores": 1,
    "regrouping": 2,
    "predictions": 1,
    "metrics": 2,
    "studies": 2,
    "checks": 1,  # of the inputs, whose passing is remembered
    # Pieces that are in the keys of only the artifacts that use them
    "schedule": 1,  # the automatic number of epochs
    "renumbering": 1,  # of a starting model that has another vocabulary
    "phrases": 2,  # the wordings of actions, and how they are embedded
    "further": 1,  # how further datasets are learned from
    "int8": 1,  # how a network is quantised, and the ranges that ship for that
    "half": 1,  # which layers of a detector other than DETR take a half precision
    # What is kept, and is in no artifact's key
    "conversion": 1,  # the graphs for OpenVINO
    "parsed": 1,  # the lists from anno_bbox.mat
    "copies": 1,  # which images are the same picture
    "video": 2,  # the list of a video's sampled frames
    # The heads, by `train.head`
    "spatial": 1,
    "idn": 1,
    "context": 1,
    "text": 1,
    # The networks, by their implementations' names
    "detr:Detector": 1,
    "owlv2:Detector": 2,
    "sam:Segmenter": 1,
    "vitpose:Poser": 1,
    "backbones:Pretrained": 1,
    "backbones:Colours": 1,
    "close_ups:Encoder": 1,
    "rcnn:Rcnn": 1,
}


def version_of(*names: str) -> int:
    """The version of what these pieces compute together. It rises whenever one of theirs does."""
    return 1 + sum(VERSIONS.get(name, 1) - 1 for name in names)

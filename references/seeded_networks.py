"""The four default networks at full size, built from their configs with seeded weights: no download."""

import zlib

import torch
import transformers

from hoipipe.data.benchmarks import coco_categories


def _seeded(model):
    """Weights that keep the signal's size from layer to layer, so that outputs depend on the image."""
    for name, parameter in model.named_parameters():
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        if parameter.dim() > 1:
            parameter.data.normal_(0, parameter[0].numel() ** -0.5, generator=generator)
    return model


def _detr():
    names = {number: coco_categories().get(number, "N/A") for number in range(91)}
    backbone = transformers.TimmBackboneConfig(backbone="resnet50", out_indices=[1, 2, 3, 4])
    config = transformers.DetrConfig(backbone_config=backbone, id2label=names)
    return transformers.DetrForObjectDetection(config), transformers.DetrImageProcessor()


def _sam():
    return transformers.SamModel(transformers.SamConfig()), transformers.SamImageProcessor()


def _vitpose():
    backbone = transformers.VitPoseBackboneConfig(out_indices=[12])
    config = transformers.VitPoseConfig(backbone_config=backbone, num_labels=17)
    return transformers.VitPoseForPoseEstimation(config), transformers.VitPoseImageProcessor()


def _dinov2():
    config = transformers.Dinov2Config(image_size=518)
    return transformers.Dinov2Model(config), transformers.BitImageProcessor()


BUILDERS = {
    "detect.boxes": _detr,
    "detect.masks": _sam,
    "detect.keypoints": _vitpose,
    "extract.backbone": _dinov2,
}


def save_full_size(setting, folder):
    """Save the network that is the setting's default, as transformers saves any model."""
    torch.manual_seed(0)
    model, processor = BUILDERS[setting]()
    _seeded(model).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder

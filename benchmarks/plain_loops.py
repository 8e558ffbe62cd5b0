"""What a user would write with transformers alone: float32, one process, torch's own threads."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from torchvision.ops import roi_align


@torch.inference_mode()
def detect(name: str, photos: list[Path], out: Path) -> None:
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model, found = transformers.AutoModelForObjectDetection.from_pretrained(name).eval(), {}
    for path in photos:
        image = Image.open(path).convert("RGB")
        output = model(**processor(image, return_tensors="pt"))
        (found[path.name],) = processor.post_process_object_detection(
            output, 0.4, [image.size[::-1]]
        )
    torch.save(found, out / "boxes.pt")


@torch.inference_mode()
def extract(name: str, photos: list[Path], out: Path, side: str) -> None:
    import pyarrow.parquet as pq

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model, chosen = transformers.AutoModel.from_pretrained(name).eval(), {}
    for shard in out.glob("cache/selection/*/*.parquet"):
        for row in pq.read_table(shard).to_pylist():
            chosen.setdefault(row["image"], []).append(row["box"])
    for path in photos:
        image, stride = Image.open(path).convert("RGB"), model.config.patch_size
        columns, rows = (
            round(length * int(side) / max(image.size) / stride) for length in image.size
        )
        resized = image.resize((columns * stride, rows * stride))
        tokens = model(
            **processor(resized, do_resize=False, do_center_crop=False, return_tensors="pt")
        )[0]
        values = tokens[:, 1:].transpose(1, 2).reshape(1, -1, rows, columns)
        boxes = torch.tensor(chosen.get(path.name, [])).view(-1, 4) * (columns / image.width)
        crops = roi_align(values, [boxes], 7, sampling_ratio=2, aligned=True)
        np.savez(out / f"{path.stem}.npz", values.half(), crops.half())


if __name__ == "__main__":
    job, model_name, folder, *rest = sys.argv[1:]
    globals()[job](model_name, sorted(Path(folder).glob("*.jpg")), Path(folder), *rest)

"""Write the archive of what a release stores: `python -m tests.released.record COMMIT ARCHIVE`.

The commit's own code trains each head on a few drawn images, exports it and predicts with it. The
networks are tiny and seeded. The archive keeps their files and the images, as keys hash their bytes.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from hoipipe.data.datasets.demo import generate
from tests.helpers.tiny_networks import save_backbone, save_detector

HEADS = ("spatial", "idn", "context", "text")
RECIPE = """
detect = { boxes = "results.json", masks = "results.json", keypoints = "results.json" }
extract = { backbone = "backbone", side = 112 }
train = { epochs = 6, holdout = 0.25, rate = 0.01 }
spatial = { width = 8, part_width = 8, pose_width = 8, pose_map = 8, channels = 4 }
idn = { location = 8, hidden = 8, code = 8, bank = 4, phases = [1, 1, 1] }
context = { width = 16, pair_layers = 1 }
text = { width = 16 }
"""
SEEDED_DETECTOR = ("boxes=detector", "nms=0.9")


def run_options(head):
    """The options of a head's run, for a command that starts in the archive's folder."""
    where = ["--root", "data", "--recipe", "recipe.toml", "--workers", "1"]
    return [*where, "--set", f"train.head={head}"]


def predict_options(head, out):
    """The options of `predict` with a head's model. `context` gets its boxes from the detector."""
    changes = ["boxes=results.json", "masks=results.json", "keypoints=results.json"]
    if head == "context":
        changes += SEEDED_DETECTOR
    options = ["data/images/val2014", "--model", f"{head}.safetensors", "--out", out]
    options += ["--min-score", "0", "--workers", "1"]
    return options + [word for change in changes for word in ("--set", f"detect.{change}")]


def _write_inputs(folder):
    generate(folder / "data", {"train": 8, "test": 3})
    coco = json.loads((folder / "data/data/instances_vcoco_all_2014.json").read_text())
    names = {image["id"]: image["file_name"] for image in coco["images"]}
    entries = [
        note | {"score": 0.55 + note["id"] % 5 / 10, "file_name": names[note["image_id"]]}
        for note in coco["annotations"]
    ]
    (folder / "results.json").write_text(json.dumps(entries))
    (folder / "recipe.toml").write_text(RECIPE)
    save_backbone(folder / "backbone")
    save_detector(folder / "detector")


def record(commit, archive):
    with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as scratch:
        source = subprocess.check_output(["git", "archive", commit, "hoipipe"])
        subprocess.run(["tar", "-x", "-C", code], input=source, check=True)
        folder = Path(scratch)
        _write_inputs(folder)

        def hoipipe(*arguments):
            command = [sys.executable, "-P", "-m", "hoipipe", *arguments]
            environment = os.environ | {"PYTHONPATH": code}
            return subprocess.check_output(command, cwd=folder, env=environment)

        for head in HEADS:
            options = run_options(head)
            (folder / f"{head}.json").write_bytes(hoipipe("evaluate", "--json", *options))
            hoipipe("export", *options, "--format", "model", "--out", f"{head}.safetensors")
            hoipipe("predict", *predict_options(head, "found"))
            shutil.copy(folder / "found/predictions.parquet", folder / f"{head}.parquet")
        (folder / "found").rename(folder / "earlier-out")
        for unwanted in ("cache/memo", "cache/leases"):
            shutil.rmtree(folder / unwanted)
        with tarfile.open(archive, "w:xz") as file:
            file.add(folder, ".")


if __name__ == "__main__":
    record(*sys.argv[1:])

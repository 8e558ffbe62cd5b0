"""The shipped models on V-COCO's test photographs: speed, accuracy, and their verbs in other words."""

import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import transformers
from PIL import Image

import hoipipe
from benchmarks.measure import Cost, Row, faster, peak_megabytes, real_data
from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.settings.stage_settings import MIN_SCORE

PHOTOGRAPHS = 20
TARGETS = {"default": 2, "fast": 6}
DINO_SIDE = 392  # that of `extract.side`
# Model-written, and in no list that a head trains on. Nothing was tuned on them.
PARAPHRASES = json.loads(Path(__file__).with_name("vcoco_paraphrases.json").read_text())


def _test_photographs() -> list[Path]:
    images = DATASETS["vcoco"].load(real_data() / "datasets/vcoco-photos", ["test"]).images
    return [images.path(row) for row in range(len(images))]


def _plain_loop() -> Callable[[Path], None]:
    """DETR-R50 and DINOv2-base in float32, by transformers alone. It has no head."""
    detr, dino = "facebook/detr-resnet-50", "facebook/dinov2-base"
    detr_inputs, dino_inputs = map(transformers.AutoImageProcessor.from_pretrained, (detr, dino))
    detector = transformers.AutoModelForObjectDetection.from_pretrained(detr).eval()
    backbone = transformers.AutoModel.from_pretrained(dino).eval()

    @torch.inference_mode()
    def run(path: Path) -> None:
        image = Image.open(path).convert("RGB")
        output = detector(**detr_inputs(image, return_tensors="pt"))
        detr_inputs.post_process_object_detection(output, 0.4, [image.size[::-1]])
        size = [14 * round(length * DINO_SIDE / max(image.size) / 14) for length in image.size]
        options = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
        backbone(**dino_inputs(image.resize(size), **options))

    return run


def speed(_scratch: Path) -> Iterator[Row]:
    """Loaded, on one core, and in turns on each photograph, so that all meet the same noise."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    every = _test_photographs()
    first, *paths = every[:: len(every) // PHOTOGRAPHS][: PHOTOGRAPHS + 1]
    runs = {"plain": _plain_loop()} | {
        name: hoipipe.Predictor(name, device="cpu") for name in TARGETS
    }
    runs["hicodet"] = hoipipe.Predictor(verbs="hicodet", device="cpu")
    seconds = dict.fromkeys(runs, 0.0)
    for path in (first, *paths):
        for name, run in runs.items():
            began = time.perf_counter()
            run(path)
            seconds[name] += (time.perf_counter() - began) * (path != first)
    costs = {name: Cost(total / len(paths), peak_megabytes()) for name, total in seconds.items()}
    for name, target in TARGETS.items():
        yield faster(f"Predictor({name!r}), to a plain loop", costs[name], costs["plain"], target)
    yield faster("with HICO-DET's verbs", costs["hicodet"], costs["plain"], TARGETS["default"])


def accuracy(scratch: Path, model: str = "default", target: float = 61) -> Iterator[Row]:
    """Role mAP; and F1 and calibration of what `predict` gives, on the people whom V-COCO labels."""
    root = real_data() / "datasets/vcoco-photos"
    run = hoipipe.Experiment("vcoco", root, cache=scratch, model=model)
    summary = run.evaluate()["summary"]
    detail = f"scenario 2: {summary['role_s2_24']:.1f}; agent: {summary['agent']:.1f}"
    yield Row(f"{model}: role mAP", summary["role_s1_24"], target, False, detail, 0)

    scored = run._read_labels()
    found = hoipipe.predict(_test_photographs(), model, 0.1, cache=scratch)
    found = scored.read_predictions(found).triplets
    protocol = scored.protocol("none")
    ranking = protocol.headline_ranking(protocol.match(found), found.score)
    scores = found.score[ranking.row]
    has_object = found.category[ranking.row] >= 0
    hits = ranking.hit[has_object & (scores >= MIN_SCORE)]
    labelled = (scored.truth.triplets.object >= 0).sum()
    detail = f"precision {100 * hits.mean():.1f}, recall {100 * hits.sum() / labelled:.1f}"
    yield Row(f"{model}: F1", 200 * hits.sum() / (len(hits) + labelled), 64, False, detail, 0)
    for centre in (0.4, 0.6, 0.8):
        near = abs(scores - centre) < 0.1
        share = ranking.hit[near].mean()
        detail = f"{share:.2f} of {near.sum()} are right"
        yield Row(
            f"{model}: error of the score {centre}", abs(share - centre), 0.1, True, detail, 0
        )


def fast_accuracy(scratch: Path) -> Iterator[Row]:
    """The same, without the F1, for which `fast` has no target."""
    return (row for row in accuracy(scratch, "fast", 55) if "F1" not in row.measure)


def _with_vcoco_objects(name: str, wording: str) -> list[str]:
    """Entries for the objects that V-COCO allows in this class, and for none."""
    vocabulary = vcoco_vocabulary()
    allowed = vocabulary.declared[:-1, vocabulary.class_names.index(name)]
    objects = [
        name for name, is_allowed in zip(vocabulary.objects, allowed, strict=True) if is_allowed
    ]
    return [f"{wording}:{name}" for name in (*objects, "none")]


def paraphrases(scratch: Path, model: str = "default") -> Iterator[Row]:
    """Role mAP of V-COCO's 24 classes in other words, as a share of that in their own."""
    root = real_data() / "datasets/vcoco-photos"
    classes = {wording: name.rsplit("-", 1) for name, wording in PARAPHRASES.items()}

    def role_map(verbs: list[str]) -> float:
        found = hoipipe.predict(_test_photographs(), model, 0, cache=scratch, verbs=verbs)
        found = [t._replace(verb=classes[t.verb][0], role=classes[t.verb][1]) for t in found]
        return hoipipe.evaluate(found, "vcoco", root)["summary"]["role_s1_24"]

    run = hoipipe.Experiment("vcoco", root, cache=scratch, model=model)
    own = run.evaluate()["summary"]["role_s1_24"]
    with_objects = [entry for named in PARAPHRASES.items() for entry in _with_vcoco_objects(*named)]
    for form, verbs in (("V-COCO's objects", with_objects), ("any object", [*classes])):
        other = role_map(verbs)
        detail = f"{other:.1f} against {own:.1f}"
        yield Row(f"other words, with {form}: share of mAP", other / own, 0.7, False, detail, 0)

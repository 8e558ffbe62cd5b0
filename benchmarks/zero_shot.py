"""What the text head makes of verbs and datasets whose labels it has never seen."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import hoipipe
from benchmarks.measure import Row, real_data
from hoipipe.data.formats.joining import to_table
from hoipipe.data.split import ScoredTriplets
from hoipipe.stages.graph.node import reader_for
from hoipipe.stages.regroup import final_triplets
from hoipipe.stages.score.records import read_scores

LABELS_ONLY = {
    "detect.boxes": "annotations",
    "extract.backbone": "none",
    "train.seed": os.environ.get("SEED", 0),
}


def _on_hicodet(recipe: str, settings: dict, cache: Path) -> hoipipe.Experiment:
    root = real_data() / "datasets/hicodet"
    return hoipipe.Experiment("hicodet", root, recipe, LABELS_ONLY | settings, cache, workers=1)


def vcoco_from_hicodet(scratch: Path) -> Iterator[Row]:
    """A head from HICO-DET's labels alone, on V-COCO's photographs, with close-ups and without."""
    trained = _on_hicodet("text-default", {"text.members": 1, "train.epochs": 3}, scratch)
    model = trained.export(scratch / "hicodet.safetensors", "model")
    root = real_data() / "datasets/vcoco-photos"
    for close_ups in (3, 0):
        settings = {"text.close_ups": close_ups}
        run = hoipipe.Experiment("vcoco", root, settings=settings, cache=scratch, model=model)
        score = run.evaluate()["summary"]["role_s1_24"]
        yield Row("role mAP with no V-COCO label", score, 42, False, f"{close_ups} close-ups", 0)


def _by_interactiveness(experiment: hoipipe.Experiment):
    """The run's prediction table, if every verb had its pair's interactiveness for a score."""
    run = experiment._run()
    reader = reader_for([run.graph.scores], run.predicted)
    parts = []
    for image in range(len(run.predicted)):
        record = read_scores(reader, image)
        record["verb_score"] = record["interactiveness"][record["pair"]]
        triplets = final_triplets(run.graph.predictions.fitted, [record])
        parts.append(replace(triplets, image=triplets.image + image))
    truth = run.scored.truth
    return to_table(ScoredTriplets.concatenate(parts), truth.images.name, truth.vocabulary).arrow()


def unseen_verbs(scratch: Path) -> Iterator[Row]:
    """HICO-DET's UV split, on labelled boxes. The target is a gain well beyond the seeds' spread."""
    run = _on_hicodet("text", {"train.zero_shot": "UV", "train.weak_boxes": False}, scratch)
    ours = run.evaluate()["summary"]
    baseline = run.evaluate(_by_interactiveness(run))["summary"]["default_unseen"]
    detail = f"{ours['default_unseen']:.1f} against {baseline:.1f}; seen {ours['default_seen']:.1f}"
    gain = ours["default_unseen"] - baseline
    yield Row("unseen verbs' mAP, less that by interactiveness", gain, 2, False, detail, 0)

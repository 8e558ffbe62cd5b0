"""Filling the report's template."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader

from hoipipe import __version__
from hoipipe.data.benchmarks import SKELETON
from hoipipe.metrics.diagnosis import KINDS
from hoipipe.metrics.protocols import protocol_for
from hoipipe.pipeline.evaluation import Evaluation
from hoipipe.pipeline.output import printing
from hoipipe.pipeline.output.comparison_tables import cells
from hoipipe.pipeline.report.gallery import gallery, switches
from hoipipe.pipeline.run import Run
from hoipipe.pipeline.studies.stored_results import stored_studies
from hoipipe.settings.section import show
from hoipipe.stages.model_card import read_card

RECALLS = np.arange(51) / 50


def _classes(evaluation: Evaluation) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the class table's headings, and a row per class with its precision-recall curve."""
    ranking = evaluation.diagnosis.ranking
    scores = evaluation.scores
    modes = [mode for mode in scores["per_class"] if not mode.endswith("agent")]
    curves = (100 * ranking.precision_at(RECALLS)).round(1)
    positives = ranking.positives()
    predicted = np.bincount(ranking.label, minlength=len(positives))
    listed = protocol_for(evaluation.truth).headline_classes & (positives > 0)
    rows = []
    for number in np.flatnonzero(listed).tolist():
        name = evaluation.truth.vocabulary.class_names[number]
        precisions = [scores["per_class"][mode][name] for mode in modes]
        recall = scores["recall"][modes[0]][name]
        values = [int(positives[number]), int(predicted[number]), *precisions, recall]
        rare = evaluation.rare is not None and bool(evaluation.rare[number])
        rows.append(
            {"name": name, "rare": rare, "values": values, "curve": curves[number].tolist()}
        )
    precision_headings = [f"AP, {printing.title(mode)}" for mode in modes]
    return ["class", "labels", "predictions", *precision_headings, "recall"], rows


def _short(name: str | os.PathLike[str]) -> str:
    """Return a file's or a hub model's name, without its folder, owner or revision."""
    return Path(name).name.partition("@")[0]


def _subject(
    dataset: str, model: str | os.PathLike[str] | None, scores: dict[str, Any], run: Run | None
) -> dict[str, str]:
    """Say what the report is about: its dataset, its model and its boxes."""
    boxes = scores["boxes"]
    described = "not known, as the predictions were given"
    if run:
        settings = run.settings
        backbones = [_short(features.backbone) for features in settings.feature_sets.values()]
        sees = f"on features of {' and '.join(backbones)}" if backbones else "with no backbone"
        origin = _short(model) if model else "trained on this dataset"
        described = f"{origin}: the {_short(settings.train.head)} head, {sees}"
        if "boxes" not in scores["annotations"]:
            boxes += f" ({_short(settings.detect.boxes)})"
    return {"dataset": dataset, "model": described, "boxes": boxes}


def render_report(
    evaluation: Evaluation,
    run: Run | None,
    cache: Path,
    dataset: str,
    model: str | os.PathLike[str] | None,
) -> str:
    """Render the report's HTML. With the evaluation's `run`, it also shows training and the stages.

    `model` is the finished model that the run was given, if any.
    """
    history = []
    exchange = {}
    if run:
        card = read_card(run.graph.scores.model_file.path)
        history = [epoch.model_dump() for epoch in card.history]
        exchange = card.findings.get("exchange", {})
    headings, classes = _classes(evaluation)
    diagnosis = evaluation.diagnosis.summary()
    studies = stored_studies(cache, evaluation.truth)
    cards = gallery(evaluation, run)
    data = {
        "classes": classes,
        "names": evaluation.truth.vocabulary.class_names,
        "kinds": KINDS,
        "meanings": printing.ERROR_MEANINGS,
        "skeleton": SKELETON,
        "history": history,
        "gallery": cards,
    }
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
    )
    environment.filters |= {"cell": printing.cell, "show": show, "title_of": printing.title}
    return environment.get_template("report.html").render(
        data=data,
        version=__version__,
        subject=_subject(dataset, model, evaluation.scores, run),
        terms=printing,
        scores=evaluation.scores,
        summary=printing.summary_rows(evaluation.scores),
        remarks=printing.remarks(evaluation.scores),
        headings=headings,
        diagnosis=diagnosis,
        errors=printing.error_rows(diagnosis)[1:],
        crowds=printing.crowd_rows(diagnosis),
        switches=switches(cards),
        exchange=printing.exchange_rows(exchange),
        studies=[(study, cells(study)) for study in studies],
    )

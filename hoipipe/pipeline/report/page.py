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
from hoipipe.pipeline import printing, terms
from hoipipe.pipeline.report.gallery import gallery, switches
from hoipipe.pipeline.report.subject import Subject
from hoipipe.pipeline.runs.findings import Findings
from hoipipe.pipeline.runs.run import Run
from hoipipe.pipeline.studies.comparison_tables import cells
from hoipipe.pipeline.studies.stored_results import stored_studies
from hoipipe.settings.section import show
from hoipipe.stages.train.model_file import read_card

RECALLS = np.arange(51) / 50


def _classes(findings: Findings) -> tuple[list[str], list[dict[str, Any]]]:
    """The class table's headings, and a row with a precision-recall curve per class."""
    ranking = findings.diagnosis.ranking
    scores = findings.scores
    modes = [mode for mode in scores["per_class"] if not mode.endswith("agent")]
    curves = (100 * ranking.precision_at(RECALLS)).round(1)
    positives = ranking.positives()
    predicted = np.bincount(ranking.label, minlength=len(positives))
    listed = protocol_for(findings.truth).headline_classes & (positives > 0)
    rows = []
    for number in np.flatnonzero(listed).tolist():
        name = findings.truth.vocabulary.class_names[number]
        precisions = [scores["per_class"][mode][name] for mode in modes]
        recall = scores["recall"][modes[0]][name]
        values = [int(positives[number]), int(predicted[number]), *precisions, recall]
        rare = findings.rare is not None and bool(findings.rare[number])
        rows.append(
            {"name": name, "rare": rare, "values": values, "curve": curves[number].tolist()}
        )
    precision_headings = [f"AP, {printing.title(mode)}" for mode in modes]
    return ["class", "labels", "predictions", *precision_headings, "recall"], rows


def render_report(
    findings: Findings,
    run: Run | None,
    cache: Path,
    dataset: str,
    model: str | os.PathLike[str] | None,
) -> str:
    """The whole page. With the findings' `run`, it also shows training and the stages.

    `model` is the finished one that the run was given, if any.
    """
    history = []
    exchange = {}
    if run:
        card = read_card(run.graph.model.stored_file().path)
        history = [epoch.model_dump() for epoch in card.history]
        exchange = card.findings.get("exchange", {})
    headings, classes = _classes(findings)
    diagnosis = findings.diagnosis.summary()
    studies = stored_studies(cache, findings.truth)
    cards = gallery(findings, run)
    data = {
        "classes": classes,
        "names": findings.truth.vocabulary.class_names,
        "kinds": KINDS,
        "meanings": terms.ERROR_MEANINGS,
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
        subject=Subject.of(dataset, model, findings.scores, run),
        terms=terms,
        scores=findings.scores,
        summary=printing.summary_rows(findings.scores),
        remarks=printing.remarks(findings.scores),
        headings=headings,
        diagnosis=diagnosis,
        errors=printing.error_rows(diagnosis)[1:],
        crowds=printing.crowd_rows(diagnosis),
        switches=switches(cards),
        exchange=printing.exchange_rows(exchange),
        studies=[(study, cells(study)) for study in studies],
    )

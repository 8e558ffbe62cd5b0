"""Filling the report's template."""

from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader

from hoipipe import __version__
from hoipipe.cache.model_file import ModelFile
from hoipipe.data.skeleton import SKELETON
from hoipipe.metrics.diagnosis import KINDS
from hoipipe.metrics.protocols import protocol_for
from hoipipe.pipeline import printing
from hoipipe.pipeline.experiment import Experiment
from hoipipe.pipeline.findings import Findings
from hoipipe.pipeline.report.gallery import gallery
from hoipipe.pipeline.studies import comparison_tables as tables
from hoipipe.pipeline.studies.ablation import stored_studies
from hoipipe.settings.section import show

RECALLS = np.arange(51) / 50


def _classes(findings: Findings) -> tuple[list[str], list[dict[str, Any]]]:
    """The class table's headings, and a row with a precision-recall curve per class."""
    ranking, vocabulary, scores = (
        findings.diagnosis.ranking,
        findings.truth.vocabulary,
        findings.scores,
    )
    modes = [mode for mode in scores["per_class"] if not mode.endswith("agent")]
    curves, positives, rows = (
        (100 * ranking.precision_at(RECALLS)).round(1),
        ranking.positives(),
        [],
    )
    predicted = np.bincount(ranking.label, minlength=len(positives))
    for number in np.flatnonzero(
        protocol_for(findings.truth).headline_classes & (positives > 0)
    ).tolist():
        name = vocabulary.class_names[number]
        values = [int(positives[number]), int(predicted[number])]
        values += [scores["per_class"][mode][name] for mode in modes] + [
            scores["recall"][modes[0]][name]
        ]
        rows.append(
            {"label": number, "name": name, "values": values, "curve": curves[number].tolist()}
        )
    return [
        "class",
        "positives",
        "predictions",
        *(f"AP, {printing.title(m)}" for m in modes),
        "recall",
    ], rows


def render(findings: Findings, run: Experiment | None, cache: Path) -> str:
    model = ModelFile.open(run.train().path).about if run else {}
    headings, classes = _classes(findings)
    diagnosis, studies = findings.diagnosis.summary(), stored_studies(cache, findings.truth)
    data = {
        "classes": classes,
        "names": findings.truth.vocabulary.class_names,
        "kinds": KINDS,
        "skeleton": SKELETON,
        "history": model.get("history", []),
        "gallery": gallery(findings, run),
    }
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
    )
    environment.filters |= {"cell": printing.cell, "show": show, "title_of": printing.title}
    return environment.get_template("report.html").render(
        data=data,
        version=__version__,
        scores=findings.scores,
        summary=printing.summary_rows(findings.scores),
        remarks=printing.remarks(findings.scores),
        headings=headings,
        diagnosis=diagnosis,
        diagnosis_tables=printing.diagnosis_rows(diagnosis),
        exchange=printing.exchange_rows(model.get("findings", {}).get("exchange", {})),
        studies=[(study, tables.cells(study)) for study in studies],
    )

"""A comparison's table as a paper has it."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pytest

from hoipipe.pipeline.output.comparison_tables import render_tables
from hoipipe.pipeline.output.latex_text import ACCENTS, LETTERS, MATHS, SPECIAL
from tests.helpers.project import ablate, sets

STUDY = 'seeds = [0, 1]\n[variants]\nplain = {}\n"γ = 0.2" = { parts.gamma = 0.2 }'
DOCUMENT = r"""
\documentclass{article}
\usepackage{booktabs}
\begin{document}\input{table}\end{document}
"""


def compile_table(folder):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs")
    (folder / "paper.tex").write_text(DOCUMENT)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Missing character" not in (folder / "paper.log").read_text(errors="replace")


def test_vcoco_has_both_scenarios_with_their_spread_and_compiles(trained):
    ablate(trained, STUDY)
    tables = {path.suffix: path.read_text() for path in (trained.folder / "tables").glob("table.*")}
    scores = [
        trained.scores(*sets(f"train.seed={seed}"))["summary"]["role_s2_24"] for seed in (0, 1)
    ]
    scenario_2 = rf"{np.mean(scores):.2f} $\pm$ {np.std(scores, ddof=1):.2f}"
    assert "| Scenario 1 | Scenario 2 |" in tables[".md"]
    for text in (f"& {{{scenario_2}}} & {{baseline}}", r"{$\gamma$ = 0.2}", r"\toprule"):
        assert text in tables[".tex"]
    plain = next(csv.DictReader(tables[".csv"].splitlines()))
    assert float(plain["role_s2_24_mean"]) == np.mean(scores)
    compile_table(trained.folder / "tables")


def test_other_labels_have_full_rare_and_non_rare(custom):
    rows = custom.rows("train")
    custom.write(
        "train", rows + [row | {"human_x1": 1} for row in rows if row["object"] == "horse"]
    )
    result = json.loads(ablate(custom, STUDY, "--json").stdout)
    assert list(result["columns"].values()) == ["Full", "Rare", "Non-rare"]
    expected = [custom.scores(*sets(f"train.seed={seed}"))["summary"] for seed in (0, 1)]
    for key, over_seeds in result["rows"][0]["means"].items():
        assert over_seeds["mean"] == pytest.approx(np.mean([summary[key] for summary in expected]))


def test_any_name_compiles(tmp_path):
    accented = "".join(f"a{accent}" for accent in ACCENTS)
    names = [
        "[x] *",
        accented,
        "R² ½ ế ą þ Ж 猫 🐈 \u0301",
        *map("".join, (SPECIAL, MATHS, LETTERS)),
    ]
    rows = [{"name": name, "scores": [1], "means": {}, "difference": -1.0} for name in names]
    result = {"measure": "default_full", "split": "γ\n", "baseline": "", "columns": {"a": "Full"}}
    (tmp_path / "table.tex").write_text(render_tables(result | {"rows": rows})["table.tex"])
    compile_table(tmp_path)

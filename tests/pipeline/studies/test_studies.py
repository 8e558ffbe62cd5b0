import csv
import json

import pytest

from hoipipe.pipeline.execution import forecast as forecasting
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.pipeline.studies.study_file import STUDIES, read_study
from tests.helpers.project import ablate, hoipipe, sets

HOSTILE = "=1+1 <script>a|b_c%"
STUDY = f"""
seeds = [0, 1]
[variants]
plain = {{}}
"{HOSTILE}" = {{ regroup.method = "max-object" }}
diverges = {{ train.optimizer = "sgd", train.rate = 1e30 }}
"""


def test_a_study_shares_work_survives_a_failure_and_keeps_names_as_text(trained):
    plan = ablate(trained, STUDY, "--dry-run").stdout
    assert ["models", "1", "3"] in [line.split() for line in plan.splitlines()]
    before = trained.files()
    result = ablate(trained, STUDY, "--json", fails=True)
    assert "1 of 3 variants failed" in result.stderr
    new = [name.split("/")[0] for name in trained.files().keys() - before.keys()]
    assert (new.count("models"), new.count("crops")) == (1, 0)

    plain, other = json.loads(result.stdout)["rows"]
    assert plain["scores"] == [
        trained.scores(*sets(f"train.seed={s}"))["summary"]["role_s1_24"] for s in (0, 1)
    ]
    assert other["difference"] == pytest.approx(other["mean"] - plain["mean"])
    assert other["low"] < other["high"]
    tables = {path.suffix: path.read_text() for path in (trained.folder / "tables").iterdir()}
    assert list(csv.reader(tables[".csv"].splitlines()))[2][0] == f"'{HOSTILE}"
    assert r"| =1+1 \<script\>a\|b\_c% |" in tables[".md"]
    assert r"{=1+1 \textless{}script\textgreater{}a\textbar{}b\_c\%} &" in tables[".tex"]

    before = {
        name: time
        for name, time in trained.files().items()
        if not name.startswith(("studies", "checkpoints"))
    }
    ablate(trained, STUDY, fails=True)
    assert before.items() <= trained.files().items()


def test_a_study_has_one_forecast_in_which_shared_work_counts_once(untrained, monkeypatch):
    forecast, kinds = forecasting.forecast, []

    def counted(executor, lacking):
        kinds.extend(node.kind for node in lacking)
        return forecast(executor, lacking)

    monkeypatch.setattr(forecasting, "forecast", counted)
    study = "seeds = [0, 1]\n[variants]\nplain = {}\nother = { regroup.method = 'max-object' }"
    assert ablate(untrained, study).stderr.count("what is left") == 1
    assert [kinds.count(kind) for kind in ("crops", "models", "metrics")] == [1, 2, 4]
    assert "what is left" not in ablate(untrained, study).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[variants.a]\n[variants.b]\ntrain.epoch = 1",
            "variant 'b': unknown setting 'train.epoch'",
        ),
        ("[grid]\nparts.grid = [2, 0]", "out of range"),
        ("seed = [1]\n[variants.a]", "did you mean 'seeds'"),
        ("baseline = 'c'\n[variants.a]", "baseline 'c'"),
    ],
)
def test_a_mistyped_study_is_refused_before_any_work(untrained, text, message):
    assert message in ablate(untrained, text, fails=True).stderr
    assert untrained.files() == {}


@pytest.mark.parametrize("name", sorted(path.stem for path in STUDIES.glob("*.toml")))
def test_shipped_studies_have_distinct_variants(name):
    runs = [
        settings
        for seeds in read_study(name, ChosenSplits(), "spatial", {}).variants.values()
        for settings in seeds
    ]
    assert len(set(runs)) == len(runs) >= 8


def test_compare(trained):
    (trained.folder / "a.csv").write_text(trained.predictions())
    trained.predictions(*sets("train.seed=1"))
    a, b = trained.folder / "a.csv", trained.folder / "out.csv"
    assert "+0.00 to +0.00" in hoipipe("compare", a, a, "--root", trained.root).stdout
    result = json.loads(hoipipe("compare", a, b, "--root", trained.root, "--json").stdout)
    scores = [trained.scores("--predictions", path)["summary"]["role_s1_24"] for path in (a, b)]
    assert result["rows"][1]["difference"] == pytest.approx(scores[1] - scores[0])
    changes = [abs(row["difference"]) for row in result["moved"]]
    assert changes == sorted(changes, reverse=True) != []


def test_compare_checks_both_files_before_it_resamples_one(trained, monkeypatch):
    trained.predictions()
    monkeypatch.setattr("hoipipe.metrics.intervals.Resampled.of", pytest.fail)
    files = trained.folder / "out.csv", trained.folder / "missing.csv"
    assert (
        "missing.csv: no such file"
        in hoipipe("compare", *files, "--root", trained.root, fails=True).stderr
    )

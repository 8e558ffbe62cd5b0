"""Predictions as UPT, PPDM, CDN, GEN-VLKT and iCAN write them."""

import json
import pickle
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import hoipipe as api
from hoipipe.data.benchmarks import vcoco_vocabulary
from hoipipe.data.datasets.registry import DATASETS
from hoipipe.data.formats.triplet_table import HUMAN, OBJECT
from references.tool_files import predictions as tools
from references.tool_files.detections import write_drg
from references.tool_files.rows import ALPHABETICAL, CLASSES, VERBS, corners, dump
from tests.helpers.custom_project import label, write_csv
from tests.helpers.project import hoipipe

IMAGES = [f"HICO_test2015_{number:08d}.jpg" for number in range(1, 13)]
WRITERS = tools.HICODET_WRITERS


class Hicodet:
    """Twelve images of three labelled pairs. Most predictions are right, and all scores differ."""

    def __init__(self, root):
        random, classes = np.random.default_rng(0), list(CLASSES)
        self.root, self.rows, notes = root, [], []
        for image in IMAGES:
            numbers = random.integers(5, 595, 3).tolist()
            boxes = random.integers(1, 200, (3, 2, 2)).repeat(2, 1).reshape(3, 8)
            boxes += [0, 0, 6, 9, 0, 0, 7, 5]
            first_from_1 = (boxes + [1, 1, 0, 0] * 2).reshape(3, 2, 4).transpose(1, 0, 2).tolist()
            notes.append({"hoi": numbers, "boxes_h": first_from_1[0], "boxes_o": first_from_1[1]})
            for number, box in zip(numbers, boxes, strict=True):
                for moved in (random.integers(-1, 2, 8), 3):
                    row = label(image, *classes[number], (box + moved).tolist())
                    self.rows.append(row | {"score": random.integers(1, 2**16) / 2**16})
        labels = {"filenames": IMAGES, "size": [[300, 300]] * 12, "annotation": notes}
        dump(root / "instances_test2015.json", labels)

    def scores(self, predictions, **settings):
        return api.evaluate(predictions, "hicodet", self.root, settings=settings)

    def refusal(self, path):
        with pytest.raises(api.HoipipeError) as raised:
            self.scores(path)
        assert str(raised.value).startswith(str(path))
        return str(raised.value)


@pytest.fixture
def hico(tmp_path):
    return Hicodet(tmp_path / "labels")


@pytest.mark.parametrize("form", WRITERS)
def test_each_format_is_known_by_its_content_and_holds_the_tables_rows(hico, tmp_path, form):
    path = WRITERS[form](tmp_path / "results", hico.rows, IMAGES)
    result, expected = hico.scores(path), hico.scores(hico.rows)
    assert (result["format"], result["per_class"]) == (form, expected["per_class"])
    assert 20 < result["summary"]["default_full"] < 100

    def rows_of(given):
        out = api.Experiment("hicodet", hico.root).export(
            tmp_path / "out.parquet", predictions=given
        )
        return sorted(map(str, pq.read_table(out).drop_columns("score").to_pylist()))

    assert rows_of(path) == rows_of(hico.rows)


def test_every_command_names_the_format(hico, tmp_path):
    path = tools.write_cdn(tmp_path / "results.json", hico.rows, IMAGES)
    options = "--dataset", "hicodet", "--root", hico.root, "--cache", tmp_path / "cache"
    table = write_csv(tmp_path / "table.csv", hico.rows)
    assert "B is read as CDN's JSON" in hoipipe("compare", table, path, *options).stdout
    options += "--predictions", path
    for command in (["evaluate"], ["diagnose"], ["export", "--out", tmp_path / "out.jsonl"]):
        assert "read as CDN's JSON" in hoipipe(*command, *options).output
    hoipipe("report", *options, "--out", tmp_path / "report.html")
    assert "read as CDN&#39;s JSON" in (tmp_path / "report.html").read_text()
    assert hico.scores(tmp_path / "out.jsonl")["per_class"] == hico.scores(table)["per_class"]


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_that_is_cut_off_is_refused(hico, tmp_path, form):
    path = WRITERS[form](tmp_path / "results", hico.rows, IMAGES)
    file = max(path.iterdir(), key=lambda file: file.stat().st_size) if path.is_dir() else path
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    message = hico.refusal(path)
    assert file.name in message
    assert "cut off" in message


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_for_other_images_or_another_dataset_is_refused(hico, custom, tmp_path, form):
    other = "HICO_test2015_00000099.jpg"
    rows = [*hico.rows, hico.rows[0] | {"image": other}]
    path = WRITERS[form](tmp_path / "results", rows, [*IMAGES, other])
    assert "another split" in hico.refusal(path)
    assert "pass --dataset hicodet" in custom("evaluate", "--predictions", path, fails=True).stderr


def renumbered(entries, key, by):
    for entry in entries:
        for item in entry[key]:
            item["category_id"] += by
    return entries


def edited(entries, key, **changes):
    entries[3][key][1] |= changes
    return entries


FOURTH = r"entry 4 \(HICO_test2015_00000004.jpg\)"
FAULTS = {
    "pair 1: .*count from 1": lambda rows: renumbered(
        tools.ppdm_entries(rows), "hoi_prediction", -1
    ),
    "count from 0": lambda rows: renumbered(tools.cdn_entries(rows), "hoi_prediction", 1),
    "pair 1: .*subject.* 49": lambda rows: tools.linked(
        rows, "filename", ALPHABETICAL.index, lambda row: VERBS.index(row["verb"])
    ),
    r"entry \d+ .*, pair \d: ": lambda rows: renumbered(tools.cdn_entries(rows), "predictions", 1),
    "right 0 times.* one lower": lambda rows: renumbered(
        tools.genvlkt_entries(rows), "hoi_prediction", 1
    ),
    r"entry 11 .*, pair 1: .*subject.* 0, .*PPDM": lambda rows: (
        tools.ppdm_entries(rows)[:10] + tools.cdn_entries(rows)[10:]
    ),
    r"entry 11 .*, pair 1: .*PPDM's verbs": lambda rows: (
        tools.ppdm_entries(rows)[:10] + tools.genvlkt_entries(rows)[10:]
    ),
    "entry 4 .*, pair 1: .*has a category_id": lambda rows: (
        tools.genvlkt_entries(rows)[:3]
        + tools.cdn_entries(rows)[3:4]
        + tools.genvlkt_entries(rows)[4:]
    ),
    "entry 13: .* entry 1": lambda rows: tools.ppdm_entries(rows) * 2,
    f"{FOURTH}, pair 2: .*object_id, 12": lambda rows: edited(
        tools.ppdm_entries(rows), "hoi_prediction", object_id=12
    ),
    f"{FOURTH}, pair 2: score is nan": lambda rows: edited(
        tools.cdn_entries(rows), "hoi_prediction", score=np.float32("nan")
    ),
    f"{FOURTH}, box 2: bbox is .1, 2, 3., not 4": lambda rows: edited(
        tools.ppdm_entries(rows), "predictions", bbox=[1, 2, 3]
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_json_that_is_mixed_or_wrongly_numbered_is_refused(hico, tmp_path, message):
    with pytest.raises(api.HoipipeError, match=f"results.json.*{message}"):
        hico.scores(tools.dump_repr(tmp_path / "results.json", FAULTS[message](hico.rows)))


def test_where_two_numberings_fit_the_user_chooses(hico, tmp_path):
    entries = tools.ppdm_entries([hico.rows[0] | {"verb": "hold", "object": "bicycle"}])
    entries[0]["hoi_prediction"][0]["category_id"] = 77  # "ride" from 1, and "row" from 0
    person, target = entries[0]["predictions"]
    del person["category_id"]
    target["category_id"] = 8  # a truck's id, and a boat's place
    path = dump(tmp_path / "results.json", entries)
    assert "--set score.numbering=ppdm or --set score.numbering=cdn" in hico.refusal(path)
    for numbering, expected in (("ppdm", "ride,obj,truck"), ("cdn", "row,obj,boat")):
        run = api.Experiment("hicodet", hico.root, settings={"score.numbering": numbering})
        assert expected in run.export(tmp_path / "out.csv", predictions=path).read_text()


def test_cdns_pairs_that_are_no_class_do_not_speak_against_it(hico, tmp_path):
    masked = [row | {"verb": "zip", "object": "cow", "score": 0} for row in hico.rows * 3]
    result = hico.scores(tools.write_cdn(tmp_path / "results.json", hico.rows + masked, IMAGES))
    assert result["per_class"] == hico.scores(hico.rows)["per_class"]


def test_a_repr_is_never_run(hico, tmp_path):
    call = f"__import__('os').mkdir('{tmp_path}/ran')"
    path = dump(tmp_path / "results.json", f"{{'preds': [{{'filename': {call}}}]}}")
    assert "entry 1: holds more" in hico.refusal(path)
    assert not (tmp_path / "ran").exists()


def test_mat_files_that_are_mixed_or_wrongly_numbered_are_refused(hico, tmp_path):
    upt = tools.write_upt_mat(tmp_path / "upt", hico.rows, IMAGES)
    ican = tools.write_ican_mat(tmp_path / "ican", hico.rows, IMAGES)
    name = max(ican.iterdir(), key=lambda file: file.stat().st_size).name
    assert "the folder" in hico.refusal(upt / name)
    for folder, other in ((upt, ican), (ican, upt)):
        mixed = shutil.copytree(folder, tmp_path / f"mixed-{folder.name}")
        shutil.copy(other / name, mixed)
        assert name in hico.refusal(mixed)
    (upt / name).unlink()
    assert f"{name}: no such file" in hico.refusal(upt)
    for wrong in ({"order": ALPHABETICAL}, {"first_class": 1}):
        tools.write_ican_mat(ican, hico.rows, IMAGES, **wrong)
        assert ".mat, row " in hico.refusal(ican)


def test_a_pickle_of_another_layout_is_refused_as_what_it_is(hico, tmp_path):
    path, pairs = tmp_path / "results.pkl", tools.ican_pairs(hico.rows)
    pairs[4][1][2] = 0
    path.write_bytes(pickle.dumps(pairs))
    assert "image 4, pair 2: its object is 0" in hico.refusal(path)
    pairs[4][1].append(0.5)
    path.write_bytes(pickle.dumps(pairs))
    assert "image 4, pair 2: has 7 values" in hico.refusal(path)
    write_drg(path, [(IMAGES[0], "person", [0, 0, 9, 9], 0.9)])
    assert "it is for detect.boxes" in hico.refusal(path)


def upt_entries(finished):
    """An entry per prediction with an object's role, as UPT writes them."""
    split = DATASETS["demo"].load(finished.root, ["test"])
    numbers = dict(zip(split.images.name, split.images.number.tolist(), strict=True))
    rows = finished.experiment().predictions().to_pylist()
    return [
        {
            "image_id": numbers[row["image"]],
            "person_box": corners(row, HUMAN, True),
            f"{row['verb']}_agent": row["score"],
            f"{row['verb']}_{row['role']}": [*corners(row, OBJECT, True), row["score"]],
        }
        for row in rows[::5]
        if row["object"]
    ]


def test_upts_pickle_scores_as_with_its_defaults_written_out(trained, monkeypatch):
    entries, run = upt_entries(trained), trained.experiment()
    defaults = {
        f"{verb}_{role}": 0.0 if role == "agent" else [0, 0, 0.1, 0.1, 0]
        for verb, role in vcoco_vocabulary().actions
    }
    plain = trained.folder / "plain.pkl"
    plain.write_bytes(pickle.dumps([defaults | entry for entry in entries]))
    path = tools.write_upt_pickle(trained.folder / "cache.pkl", entries)
    result = run.evaluate(path)
    assert (result["format"], result["per_class"]) == (
        "UPT's pickle",
        run.evaluate(plain)["per_class"],
    )

    monkeypatch.setattr("hoipipe.data.formats.predictions.vcoco_pickle.MOST_FILLED", 1)
    unfilled = run.evaluate(path)
    assert unfilled["per_class"]["role_s1"] == result["per_class"]["role_s1"]
    assert "left out" in unfilled["notes"][-1]

    entries[2]["hold_instr"] = [1, 1, 2, 2, 0.5]
    with pytest.raises(api.HoipipeError, match="entry 3: unknown action 'hold_instr'"):
        run.evaluate(tools.write_upt_pickle(path, entries))


def test_classes_that_own_labels_lack_are_counted_and_set_aside(custom):
    rows = [row | {"role": "instr"} for row in custom.rows("test")]
    others = [rows[0] | {"verb": "wash"}, rows[0] | {"object": "kite"}, rows[1] | {"verb": "wash"}]
    result = custom.scores("--predictions", custom.table(rows + others))
    assert (result["summary"]["default_full"], result["predictions"]) == (100, len(rows))
    (note,) = result["notes"]
    assert all(part in note for part in ("3 predictions", "wash-instr", "kite"))
    nothing_known = custom.table([row | {"verb": "rdie"} for row in rows])
    assert (
        "unknown verb 'rdie'"
        in custom("evaluate", "--predictions", nothing_known, fails=True).stderr
    )


def test_a_name_that_a_benchmark_lacks_is_refused(hico):
    for column, message in (("verb", "unknown verb 'holt'"), ("object", "unknown object 'holt'")):
        with pytest.raises(api.HoipipeError, match=f"row 73: {message}"):
            hico.scores([*hico.rows, hico.rows[0] | {column: "holt"}])


def test_a_table_may_name_images_without_their_folders(custom):
    rows = custom.rows("test")
    custom.write("test", [row | {"image": f"park/{row['image']}"} for row in rows])
    assert custom.score("--predictions", custom.table(rows)) == 100
    custom.write("test", [*custom.rows("test"), rows[0] | {"image": "beach/test0.jpg"}])
    refusal = custom("evaluate", "--predictions", custom.table(rows), fails=True).stderr
    assert "'test0.jpg'" in refusal and "just one image" in refusal


@pytest.mark.parametrize("name", ["table.csv", "upt-mat", "ican-mat", "ppdm.json", "genvlkt.json"])
def test_the_real_hicodet_samples(shared, name):
    cases = shared / "cases/hicodet"
    summary = api.evaluate(cases / name, "hicodet", cases / "labels")["summary"]
    assert list(summary.values()) == pytest.approx([80.75, 100, 80.35], abs=0.005)


def test_the_real_upt_sample(shared):
    cases = shared / "cases/vcoco"
    summary = api.evaluate(cases / "upt.pkl", "vcoco", cases / "labels", "val")["summary"]
    assert summary["role_s1_25"] == pytest.approx(47.35, abs=0.005)
    assert [summary["role_s2_25"], summary["agent"]] == pytest.approx([51.62, 52.80], abs=0.7)


@pytest.mark.parametrize(
    "form",
    [pytest.param(form, marks=[] if "PPDM" in form else pytest.mark.slow) for form in WRITERS],
)
def test_the_reference_table_at_full_size(shared, tmp_path, form):
    root = shared / "datasets/hicodet"
    images = json.loads((root / "instances_test2015.json").read_text())["filenames"]
    rows = pq.read_table(shared / "reference/hicodet-test.parquet").to_pylist()
    result = api.evaluate(WRITERS[form](tmp_path / "results", rows, images), "hicodet", root)
    assert result["summary"]["default_full"] == pytest.approx(44.29, abs=0.005)

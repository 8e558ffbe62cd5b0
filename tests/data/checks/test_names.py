"""How the categories of a source of boxes join the objects and verbs of the labels."""

import json

import pytest

from hoipipe.data.benchmarks import coco_categories, hico_vocabulary
from tests.helpers.custom_project import COCO_IDS, NAMES, entry, label, numbered
from tests.helpers.project import sets


def renamed(rows, old, new, column="object"):
    return [row | {column: new} if row[column] == old else row for row in rows]


EIGHTY = list(coco_categories().values())


@pytest.mark.parametrize(
    ("names", "first", "listed"),
    [
        (NAMES, 1, f"nc: 4\nnames: {NAMES}"),
        (NAMES, 0, "names:\n" + "".join(f"  {n}: {name}\n" for n, name in enumerate(NAMES))),
        (NAMES[::-1], 1, f"names: {NAMES[::-1]}"),
        (EIGHTY, 1, f"names: {EIGHTY}"),
        (
            NAMES,
            5,
            json.dumps({"categories": [{"id": n, "name": v} for n, v in enumerate(NAMES, 5)]}),
        ),
    ],
)
def test_another_numbering_needs_detect_categories(custom, names, first, listed):
    expected = custom.predictions()
    custom.write_results(
        numbered(custom.entries(), {name: n for n, name in enumerate(names, first)})
    )
    assert "detect.categories" in custom.refusal()
    file = custom.folder / ("categories.json" if listed.startswith("{") else "data.yaml")
    file.write_text(listed)
    assert custom.predictions(*sets(f"detect.categories={file}")) == expected


def test_a_wrong_list_of_categories_is_refused_and_a_mended_one_is_not_stale(custom):
    expected, file = custom.predictions(), custom.folder / "data.yaml"
    custom.write_results(numbered(custom.entries(), {name: n for n, name in enumerate(NAMES, 1)}))
    option = sets(f"detect.categories={file}")
    file.write_text(f"names: {[NAMES[n] for n in (0, 2, 1, 3)]}")
    assert "finds the labelled" in custom.refusal(*option)
    assert custom.score(*option, *sets("detect.unknown_objects=miss")) < 50
    file.write_text(f"names: {NAMES}")
    assert custom.predictions(*option) == expected


def test_cocos_ids_and_sahis_names_need_no_setting(custom):
    expected, entries = custom.predictions(), custom.entries()
    wrong_ids = numbered(entries, dict.fromkeys(NAMES, 2))
    sahi = [e | {"category_name": n["category"]} for e, n in zip(wrong_ids, entries, strict=True)]
    for form in (numbered(entries, COCO_IDS), sahi):
        custom.write_results(form)
        assert custom.predictions() == expected


@pytest.mark.parametrize("source", ["names", "numbers", "network"])
def test_objects_that_the_source_cannot_name_are_refused_even_when_cached(custom, detector, source):
    options = detector(NAMES) if source == "network" else []
    if source == "numbers":
        custom.write_results(numbered(custom.entries(), COCO_IDS))
    for split in ("train", "test"):
        custom.write(split, renamed(custom.rows(split), "bicycle", "bike"))
    result = custom.scores(*options, *sets("detect.unknown_objects=miss"))
    assert result["per_class"]["default"]["ride bike"] == 0
    assert "no name for bike" in result["notes"][-1]
    message = custom.refusal(*options)
    assert "found: bike" in message
    assert "detect.unknown_objects=miss" in message


def test_check_knows_the_default_detectors_names_without_downloading_it(
    custom, monkeypatch, tmp_path
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    custom("check", *sets("detect.boxes=detr"))
    custom.write("test", renamed(custom.rows("test"), "bicycle", "hat"))
    assert "never be found: hat" in custom("check", *sets("detect.boxes=detr"), fails=True).stdout
    assert not (tmp_path / "empty").exists()


@pytest.mark.parametrize(("rare", "also_found"), [("toaster", "dog"), ("vest", "helmet")])
def test_a_rare_object_that_was_never_found_is_normal(custom, rare, also_found):
    custom.write_results([*custom.entries(), entry("test0.jpg", also_found, [1, 1, 9, 9])])
    custom.write(
        "test",
        [*custom.rows("test"), label("test1.jpg", "hold", rare, [1, 1, 30, 60, 5, 5, 20, 20])],
    )
    custom("check")
    assert custom.score() == 75


def test_objects_that_the_dataset_lacks_take_no_place_in_the_selection(custom):
    cars = [
        entry(row["image"], "car", [20 * n, 0, 20 * n + 15, 9], 0.99)
        for row in custom.rows("test")
        for n in range(15)
    ]
    custom.write_results(custom.entries() + cars)
    assert custom.score() == 100


def test_pascal_vocs_names_join_cocos(custom, detector):
    for split in ("train", "test"):
        custom.write(split, renamed(custom.rows(split), "bicycle", "motorcycle"))
    custom.write_results(renamed(custom.entries(), "motorcycle", "motorbike", "category"))
    assert custom.score() == custom.score(*detector([*NAMES, "motorbike"])) == 100
    voc = ["aeroplane", "diningtable", "motorbike", "pottedplant", "sofa", "tvmonitor"]
    joined = [hico_vocabulary().objects[row] for row in hico_vocabulary().object_positions(voc)]
    assert joined == ["airplane", "dining_table", "motorcycle", "potted_plant", "couch", "tv"]


def test_without_compatibility_every_verb_is_scored_for_every_object(custom):
    custom.write("test", renamed(custom.rows("test"), "ride", "hold", "verb"))
    usual = custom.scores()
    assert usual["recall"]["default"]["hold horse"] == 0
    assert "train: hold bicycle, hold horse" in usual["notes"][-1]
    every = sets("train.compatibility=false")
    assert custom.scores(*every)["recall"]["default"]["hold horse"] == 100
    out = custom.folder / "found"
    printed = custom.predict(
        [custom.image("test1.jpg")], custom.model(*every), out, "--min-score", 0
    ).stdout
    assert [line.split()[2:4] for line in printed.splitlines()].count(["hold", "horse"]) == 1

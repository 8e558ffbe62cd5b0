"""How settings are read, refused, keyed and restored."""

from pathlib import Path

import numpy as np
import pytest

from hoipipe.errors import HoipipeError
from hoipipe.settings.head_settings import HEADS, ContextSettings
from hoipipe.settings.recipe_files import read_recipe
from hoipipe.settings.run_settings import Settings, stored_values
from hoipipe.settings.section import setting, show


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("train.seed", " 3", 3),
        ("train.seed", np.int64(3), 3),
        ("train.mirror", "Off", False),
        ("train.epochs", "auto", None),
        ("train.drops", "10, 20", (10, 20)),
        ("train.drops", 10, (10,)),
        ("train.drops", "", ()),
        ("regroup.gate", 0, 0.0),
        ("detect.boxes", Path("a/b"), "a/b"),
        ("detect.boxes", "auto", "auto"),
        ("context.more_features", ["a,b", "c"], ("a,b", "c")),
    ],
)
def test_a_value_as_users_give_it(name, given, expected):
    value = Settings.of({"train.head": "context", name: given}).flat()[name]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("train.seed", True, "train.seed=true .*whole number"),
        ("train.seed", "1.5", "train.seed.*whole number"),
        ("train.seed", 2**40, "from 0 to 4294967295"),
        ("train.drops", "1,0", "train.drops=1,0 .*at least 1"),
        ("train.mirror", "maybe", "train.mirror.*true or false"),
        ("train.head", "contxt", "did you mean 'context'"),
        ("idn.losses", "integraton", "did you mean 'integration'"),
        ("idn.phases", [1, 2], "idn.phases.*three"),
        ("context.width", 20, "context.width=20 .*multiple of 8"),
        ("features.second.side", 1, "features.second.side=1 is out of range"),
        ("features.second.sid", 99, "did you mean 'features.second.side'"),
        ("features.main.side", 99, "features.main.side.*but 'main'"),
    ],
)
def test_a_wrong_value_is_refused_by_its_full_name(name, given, message):
    with pytest.raises(HoipipeError, match=message):
        Settings.of({name: given})


@pytest.mark.parametrize("head", HEADS)
def test_every_value_reads_back_as_it_is_shown(head):
    settings = Settings.of({"train.head": head, "features.second.side": 224})
    assert Settings.of({name: show(value) for name, value in settings.flat().items()}) == settings


def test_a_recipe_holds_a_feature_set_as_a_table(tmp_path):
    (tmp_path / "two.toml").write_text('[features.second]\nbackbone = "colours"\nside = 224\n')
    second = Settings.of(read_recipe(str(tmp_path / "two.toml"))).feature_sets["second"]
    assert (second.backbone, second.side) == ("colours", 224)


def test_a_setting_added_later_never_gives_an_older_model_its_new_default(monkeypatch):
    class Undeclared(ContextSettings):
        sharper: bool = setting(True, "a new default")

    class Declared(Undeclared):
        added = ContextSettings.added | {"sharper": False}

    older = Settings.of({"train.head": "context"})
    monkeypatch.setitem(HEADS, "context", Undeclared)
    with pytest.raises(HoipipeError, match=r"not record.*context\.sharper"):
        stored_values(older.flat())
    monkeypatch.setitem(HEADS, "context", Declared)
    restored = Settings.of(stored_values(older.flat())).head
    assert restored.sharper is False
    assert restored.keyed() == older.head.keyed() != Declared().keyed()

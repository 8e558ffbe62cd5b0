import json
from pathlib import Path

import numpy as np
import pytest

from hoipipe.data.benchmarks import hico_vocabulary, vcoco_vocabulary
from hoipipe.data.verbs.phrasing import action_phrase
from hoipipe.models.networks.siglip import TextTower
from hoipipe.models.phrases import EmbeddedVocabulary, pull_towards_familiar
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.networks import NetworkSpec
from hoipipe.stages.phrases import TextModel, shipped_phrases
from tests.helpers.project import hoipipe
from tests.helpers.tiny_networks import save_text_model


def text_model(cache, **changes):
    changes = {f"text.{name}": value for name, value in changes.items()}
    settings = Settings.of({"train.head": "text"} | changes)
    return TextModel(NetworkSpec.of(cache, "text.model", settings, download=True))


def test_both_benchmarks_phrases_ship_and_no_paraphrase_does(tmp_path, monkeypatch):
    monkeypatch.setattr(TextModel, "folder", pytest.fail)
    for vocabulary in (vcoco_vocabulary(), hico_vocabulary()):
        embedded = EmbeddedVocabulary.of(
            text_model(tmp_path).embed, vocabulary, vocabulary.declared
        )
        assert np.linalg.norm(embedded.verbs(), axis=1) == pytest.approx(1, abs=1e-5)
    assert list(tmp_path.iterdir()) == []
    held_back = json.loads(
        (Path(__file__).parents[2] / "benchmarks/vcoco_paraphrases.json").read_text()
    )
    assert shipped_phrases().embeddings.keys().isdisjoint(map(action_phrase, held_back.values()))


def test_the_shipped_embeddings_are_the_text_models(shared, tmp_path):
    model = text_model(tmp_path)
    tower = TextTower(str(model.folder()))
    assert model.network.weight_checksums == model.checksums
    for phrase, embedding in list(shipped_phrases().embeddings.items())[::500]:
        np.testing.assert_allclose(tower.embed(phrase), embedding, atol=1e-3)


def test_a_phrase_is_embedded_once_per_model(tmp_path, monkeypatch):
    first, second = (save_text_model(tmp_path / str(seed), seed) for seed in (0, 1))
    embeddings = text_model(tmp_path, model=first).embed(["wash", "été", "wash"])
    assert not np.allclose(text_model(tmp_path, model=second).embed(["wash"]), embeddings[0])
    monkeypatch.setattr(TextModel, "folder", pytest.fail)
    moved = first.rename(tmp_path / "moved")
    np.testing.assert_array_equal(text_model(tmp_path, model=moved).embed(["été"]), embeddings[[1]])


def test_a_new_wording_is_drawn_to_the_nearest_familiar_one():
    familiar = np.eye(3)[:2]
    same, near, unrelated = pull_towards_familiar(
        np.array([[1, 0, 0], [0, 0.6, 0.8], [0, 0, 1]]), familiar
    )
    assert (same.tolist(), unrelated.tolist()) == ([1, 0, 0], [0, 0, 1])
    assert near == pytest.approx(np.array([0, 1.8, 0.8]) / np.hypot(1.8, 0.8), abs=1e-4)


def test_download_fetches_the_text_model_whatever_the_recipe(shared):
    assert "siglip2" in hoipipe("download", "--text").stdout

"""Crops that are cut from the map as it is read, held to those that are stored."""

from dataclasses import replace

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoipipe.errors import HoipipeError
from hoipipe.models.features import FeatureEncoder, ImageFeatures, RecordsDownload
from hoipipe.models.heads.collation import collate
from hoipipe.settings.head_settings import ContextSettings, IdnSettings, SpatialSettings
from references.random_inputs import SMALL, random_example
from tests.helpers.heads import head_for, perturbed
from tests.helpers.strategies import generators

CHANNELS = 6
HEADS = [
    SpatialSettings(channels=4),
    SpatialSettings(channels=0),
    IdnSettings(cells=2),
    ContextSettings(),
]


def both_ways(random, storage="float16"):
    """One example with its crops stored, and with its map alone."""
    example = random_example(random, SMALL, *random.integers(1, 4, 2))
    instances, size = example.sample.instances, np.tile(example.sample.size, 2)
    values = torch.tensor(
        random.normal(size=(CHANNELS, *random.integers(2, 9, 2))), dtype=torch.float32
    )
    encoder = FeatureEncoder(values, values.mean((1, 2)), storage)
    whole = encoder.map_record(shrink=1)
    crops = encoder.crops_record(instances.box / size, 7)
    part_crops = encoder.crops_record(instances.body_box[instances.body_crop >= 0] / size, 5)
    encoded = {"maps": whole, "crops": crops, "part_crops": part_crops}
    whole, crops, part_crops = RecordsDownload(encoded).wait().values()
    return [
        replace(
            example,
            sample=replace(example.sample, features={"main": ImageFeatures.from_records(*records)}),
        )
        for records in ((whole, crops, part_crops), (whole,))
    ]


@pytest.mark.parametrize("settings", HEADS)
@given(random=generators, flips=st.lists(st.booleans(), min_size=2, max_size=2))
@hypothesis.settings(max_examples=10)
def test_a_head_scores_alike_on_stored_and_on_cut_crops(settings, random, flips):
    head = perturbed(head_for(settings, CHANNELS), 0.02)
    stored, cut = (
        collate(
            [replace(example, pairs=example.pairs[1::2]).pruned() for example in examples], flips
        )
        for examples in zip(both_ways(random), both_ways(random), strict=True)
    )
    assert cut.features["main"].crops is None is not stored.features["main"].crops
    torch.testing.assert_close(head.score(cut), head.score(stored), atol=2e-3, rtol=0)


@given(generators)
@hypothesis.settings(max_examples=20)
def test_cut_crops_are_within_a_level_of_stored_ones(random):
    head = head_for(SpatialSettings(), CHANNELS)
    examples = both_ways(random, "uint8")
    stored, cut = (head.features(collate([example])) for example in examples)
    level = float(examples[0].sample.features["main"].map.scale.max())
    for read in ("instance_crops", "part_crops", "pooled"):
        torch.testing.assert_close(
            getattr(cut, read)(), getattr(stored, read)(), atol=level, rtol=0
        )


@given(generators, st.booleans())
@hypothesis.settings(max_examples=20)
def test_a_substitute_takes_the_place_of_one_instances_crop(random, flip):
    head = head_for(IdnSettings(), CHANNELS)
    donor, _ = both_ways(random)
    features = donor.sample.features["main"]
    substitute = features.map.cut(donor.sample.instances.box[0] / np.tile(donor.sample.size, 2))
    expected = head.features(collate([donor], [flip])).instance_crops()[0]
    for example in both_ways(random):
        crops = head.features(collate([example, example], [flip, flip])).instance_crops()
        crops[len(example.sample.instances) + 1] = expected
        batch = collate([example, replace(example, substitutes={1: substitute})], [flip, flip])
        torch.testing.assert_close(head.features(batch).instance_crops(), crops, atol=5e-3, rtol=0)


@pytest.mark.parametrize(("channels", "name"), [(CHANNELS, "second"), (0, "main")])
def test_asking_for_a_feature_set_that_is_not_there_is_an_error(channels, name):
    batch = collate([random_example(np.random.default_rng(0), SMALL, 2, 2, channels)])
    with pytest.raises(HoipipeError, match=f"feature set '{name}'"):
        head_for(ContextSettings(), channels).features(batch, name)

"""Which images count as the same picture."""

import io

import av
import numpy as np
import pytest
from hypothesis import given
from PIL import Image, ImageEnhance

from hoipipe.data.images import thumbnails
from hoipipe.data.images.thumbnails import ThumbnailIndex, decode_thumbnails, thumbnail_of
from tests.helpers.strategies import generators


def as_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def halved(image, resampling=None):
    return as_jpeg(image.resize((image.width // 2, image.height // 2), resampling), 75)


CHANGES = {
    "quality 60": lambda image: as_jpeg(image, 60),
    "half size": halved,
    "every other pixel": lambda image: halved(image, Image.Resampling.NEAREST),
    "turned": lambda image: as_jpeg(image.transpose(Image.Transpose.ROTATE_90), 75),
    "mirrored": lambda image: as_jpeg(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 75),
    "square": lambda image: as_jpeg(image.resize((256, 256)), 75),
    "grey": lambda image: as_jpeg(image.convert("L"), 75),
}


def of_all(images):
    return decode_thumbnails("".join(map(thumbnail_of, images)))


def pairs(found):
    return set(map(tuple, found.tolist()))


def blurred_noise(random):
    cells = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8))
    return cells.resize((321, 243), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_is_known_and_no_other_picture(change):
    random = np.random.default_rng(0)
    pictures = [blurred_noise(random) for _ in range(10)]
    found = ThumbnailIndex(of_all(pictures)).copies(of_all(map(CHANGES[change], pictures[:5])))
    assert pairs(found) == {(row, row) for row in range(5)}


def test_pictures_that_differ_only_a_little_are_not_copies():
    picture = blurred_noise(np.random.default_rng(0))
    marked = picture.copy()
    marked.paste("white", (100, 100, 110, 110))
    brighter = ImageEnhance.Brightness(picture).enhance(1.03)
    index = ThumbnailIndex(of_all([picture]))
    assert not pairs(index.copies(of_all([marked, brighter])))
    assert pairs(index.near_identical(of_all([marked, brighter]))) == {(0, 0), (1, 0)}


def test_a_texture_or_a_blank_picture_has_no_thumbnail():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8))
    assert thumbnail_of(noise) == thumbnail_of(Image.new("RGB", (9, 9), "red")) == ""


def is_copy(one, other):
    """The rule, for one pair."""
    allowed = thumbnails.COMPRESSION_ERROR
    if (one["sides"] != other["sides"]).any():
        allowed += thumbnails.RESAMPLING_ERROR * other["contrast"]
    turns = [np.rot90(cells, n) for cells in (one["cells"], one["cells"].T) for n in range(4)]
    return any(abs(cells.astype(int) - other["cells"]).max() <= allowed for cells in turns)


@given(generators)
def test_the_search_finds_what_comparing_every_pair_does(random):
    indexed = np.zeros(12, thumbnails.THUMBNAIL)
    indexed["cells"] = random.integers(20, 230, indexed["cells"].shape)
    indexed["contrast"] = random.integers(24, 256, 12)
    others = indexed[random.integers(0, 12, 20)]
    others["sides"] = random.integers(0, 2, (20, 1))
    for other in others:
        reach = random.integers(0, 9)
        noise = random.integers(-reach, reach + 1, (16, 16))
        other["cells"] = np.rot90(other["cells"] + noise, random.integers(4))
    expected = {
        (row, original)
        for row, one in enumerate(others)
        for original, other in enumerate(indexed)
        if is_copy(one, other)
    }
    assert pairs(ThumbnailIndex(indexed).copies(others)) == expected


def test_real_photographs_copies_are_found(shared):
    paths = sorted((shared / "datasets/vcoco-photos").rglob("*.jpg"))[::8]
    photos = [Image.open(path).convert("RGB") for path in paths]
    index = ThumbnailIndex(of_all(photos))
    for change in CHANGES.values():
        found = pairs(index.copies(of_all(map(change, photos))))
        assert {row for row, original in found if row != original} == set()
        assert len(found) >= 0.99 * len(photos)


def test_a_fixed_cameras_frames_two_seconds_apart_are_not_copies(shared):
    with av.open(shared / "datasets/videos/cup.mp4") as video:
        frames = [(frame.time, thumbnail_of(frame.to_image())) for frame in video.decode(video=0)]
    times = np.array([time for time, _ in frames])
    every = decode_thumbnails("".join(thumbnail for _, thumbnail in frames))
    for row in range(0, len(every), 5):
        later = every[times >= times[row] + 2]
        assert not pairs(ThumbnailIndex(later).copies(every[row : row + 1]))

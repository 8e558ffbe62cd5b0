import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

from hoipipe.data.images import decoding
from hoipipe.data.images.decoding import load_image, read_header
from hoipipe.data.images.image_facts import read_image_facts
from hoipipe.errors import ImageError
from tests.helpers.images import save_copies


def test_every_form_decodes_to_the_same_picture(tmp_path):
    ramp = Image.linear_gradient("L").resize((60, 40))
    photo = Image.merge("RGB", [ramp, ramp.rotate(180), ramp.point(lambda value: value // 2)])
    for path in save_copies(photo, tmp_path):
        expected = photo.convert("L").convert("RGB") if "grey" in path.name else photo
        assert np.abs(np.asarray(load_image(path, upright=True), float) - expected).mean() < 3, (
            path.name
        )
    assert read_header(tmp_path / "rotated.jpg")[:3] == (40, 60, 6)
    assert load_image(tmp_path / "rotated.jpg", upright=False).size == (40, 60)


def test_bad_files_are_named_with_their_cause(tmp_path):
    Image.effect_noise((200, 200), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:3000])
    (tmp_path / "text.jpg").write_text("not a picture")
    Image.new("1", (16_000, 16_000)).save(tmp_path / "huge.png")
    for name, cause in {
        "cut.jpg": "truncated",
        "text.jpg": "not an image",
        "huge.png": "250 megapixels",
    }.items():
        with pytest.raises(ImageError, match=f"{name}: .*{cause}"):
            load_image(tmp_path / name, upright=True)


RAMP = np.linspace(0, 1, 64 * 48).reshape(48, 64)


def save_deep_colour(path, values):
    """Pillow writes no PNG of 16 bits a colour."""
    colours = np.stack([values] * 3, -1).astype(np.uint16)
    codec = av.CodecContext.create("png", "w")
    codec.width, codec.height, codec.pix_fmt = 64, 48, "rgb48be"
    (packet,) = codec.encode(av.VideoFrame.from_ndarray(colours, "rgb48le"))
    path.write_bytes(bytes(packet))


@pytest.mark.parametrize(
    ("name", "white", "kind"),
    [
        *((f"{bits}.png", 2**bits - 1, np.uint16) for bits in (8, 10, 12, 14, 16)),
        *((f"{white}.tif", white, np.float32) for white in (1, 1.02, 3, 255, 255.5, 1e6)),
        ("colour12.png", 4095, None),
        ("colour16.png", 65535, None),
    ],
)
def test_values_of_more_than_8_bits_are_scaled_by_their_range(tmp_path, name, white, kind):
    if kind:
        Image.fromarray((RAMP * white).astype(kind)).save(tmp_path / name)
    else:
        save_deep_colour(tmp_path / name, RAMP * white)
    decoded = np.asarray(load_image(tmp_path / name, upright=True))[..., 0]
    assert abs(decoded - RAMP * 255).max() <= (17 if name == "colour12.png" else 1)
    assert read_image_facts(tmp_path / name).decoder_version == 2


def test_a_dark_picture_that_uses_its_range_stays_dark(tmp_path):
    Image.fromarray((RAMP * 100 * 257).astype(np.uint16)).save(tmp_path / "dark.png")
    assert np.asarray(load_image(tmp_path / "dark.png", upright=True)).max() == 100


MEMORY = """
import sys
from pathlib import Path
from PIL import Image
from hoipipe.data.images.image_facts import read_image_facts
limit = Image.MAX_IMAGE_PIXELS
facts = read_image_facts(Path(sys.argv[1]))
assert (facts.problem, facts.width, Image.MAX_IMAGE_PIXELS) == ("", 16320, limit), facts
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.parametrize("name", ["phone.jpg", "scan.tif"])
def test_200_megapixels_are_read_within_2_gb(tmp_path, name):
    Image.new("RGB" if name == "phone.jpg" else "1", (16320, 12240)).save(tmp_path / name)
    kilobytes = subprocess.check_output([sys.executable, "-c", MEMORY, tmp_path / name])
    assert int(kilobytes) < 2e6


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_only_a_huge_image_is_reduced(tmp_path, monkeypatch, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray((RAMP * 255).astype(np.uint8)).save(tmp_path / name, exif=exif)
    whole = load_image(tmp_path / name, upright=True, reduced=True)
    assert whole.size == (48, 64)
    monkeypatch.setattr(decoding, "HUGE_PIXELS", 3000)
    halved = load_image(tmp_path / name, upright=True, reduced=True)
    assert abs(np.asarray(halved, int) - whole.reduce(2)).max() <= 5

import numpy as np
import pytest
from PIL import Image

from hoipipe.data.images.decoding import load_image, read_header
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
    assert read_header(tmp_path / "rotated.jpg") == (40, 60, 6)
    assert load_image(tmp_path / "rotated.jpg", upright=False).size == (40, 60)


def test_bad_files_are_named_with_their_cause(tmp_path):
    Image.effect_noise((200, 200), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:3000])
    (tmp_path / "text.jpg").write_text("not a picture")
    Image.new("1", (13_000, 13_000)).save(tmp_path / "huge.png")
    for name, cause in {
        "cut.jpg": "truncated",
        "text.jpg": "not an image",
        "huge.png": "150 megapixels",
    }.items():
        with pytest.raises(ImageError, match=f"{name}: .*{cause}"):
            load_image(tmp_path / name, upright=True)

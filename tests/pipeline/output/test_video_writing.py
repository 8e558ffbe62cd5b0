"""The MP4 that `predict` writes."""

import av
import pytest
from PIL import Image

from hoipipe.pipeline.output.pictures import write_video

BT709 = 1  # as a matrix, as primaries and as a transfer function
LIMITED_RANGE = 1
RED_IN_BT709 = (63, 102, 240)  # BT.601 has 81, 90, 240


@pytest.mark.parametrize("size", [(65, 49), (1280, 720)])
def test_colours_are_bt709_and_say_so(tmp_path, size):
    write_video(tmp_path / "a.mp4", [(0, Image.new("RGB", size, "red"))], 1)
    with av.open(tmp_path / "a.mp4") as container:
        (frame,) = container.decode(video=0)
        codec = container.streams.video[0].codec_context
        assert (codec.colorspace, codec.color_primaries, codec.color_trc) == (BT709,) * 3
        assert codec.color_range == LIMITED_RANGE
    assert [bytes(plane)[0] for plane in frame.planes] == pytest.approx(RED_IN_BT709, abs=2)


def test_the_index_comes_before_the_pictures(tmp_path):
    write_video(tmp_path / "a.mp4", [(time, Image.new("RGB", (64, 48))) for time in range(3)], 1)
    content = (tmp_path / "a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]

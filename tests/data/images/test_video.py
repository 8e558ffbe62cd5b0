"""Decoding videos and HEIC."""

import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from hoipipe.data.images.decoding import load_image
from hoipipe.data.images.finding import find_photos
from hoipipe.data.images.image_facts import read_image_facts
from hoipipe.data.images.video_decoding import sampled_frames
from hoipipe.data.images.video_frames import UnreadFrames
from hoipipe.errors import HoipipeError, ImageError
from hoipipe.pipeline.photos import with_frames
from tests.helpers.videos import moving_noise, save_clip, save_lossless

CONTAINERS = [("a.mp4", "h264"), ("a.mkv", "h264"), ("a.avi", "mpeg4"), ("a.m2ts", "h264")]
CONTAINERS += [("a.webm", "libvpx-vp9"), ("a.mpg", "mpeg2video")]


def until_the_error(path, fps):
    frames = {}
    try:
        for moment, picture in sampled_frames(path, fps):
            frames[moment.frame, moment.time] = picture.tobytes()
    except ImageError as error:
        return frames, str(error)
    return frames, ""


@pytest.mark.parametrize(
    ("rate", "fps", "frames"),
    [
        (10, 1, [0, 10, 20]),
        (10, 0.5, [0, 20]),
        (10, 0.8, [0, 13]),
        (3, 3, range(25)),
        (3, 60, range(25)),
    ],
)
def test_the_first_frame_of_each_interval_is_taken(tmp_path, rate, fps, frames):
    pictures = list(moving_noise(25))
    taken = list(sampled_frames(save_lossless(tmp_path / "a.mkv", pictures, rate=rate), fps))
    assert [moment.frame for moment, _ in taken] == list(frames)
    assert [moment.time for moment, _ in taken] == pytest.approx(np.array(frames) / rate, abs=1e-3)
    assert all(picture.tobytes() == pictures[moment.frame].tobytes() for moment, picture in taken)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_frames_are_turned_as_a_player_turns_them(tmp_path, rotation, mirrored):
    (stored,) = moving_noise(1)
    path = save_lossless(tmp_path / "a.mp4", [stored], rotation=rotation, mirrored=mirrored)
    expected = np.asarray(stored.rotate(rotation, expand=True))[:, :: -1 if mirrored else 1]
    ((_, picture),) = sampled_frames(path, 1)
    assert np.array_equal(picture, expected)


@pytest.mark.parametrize(("name", "codec"), CONTAINERS)
def test_frames_in_any_order_are_those_of_one_pass(tmp_path, name, codec):
    path = save_clip(tmp_path / name, moving_noise(100), rate=25, codec=codec, g="12")
    expected, problem = until_the_error(path, 5)
    assert (list(expected), problem) == ([(n, n / 25) for n in range(0, 100, 5)], "")
    images = with_frames(tmp_path / "cache", find_photos([path]), 5)
    for row in [*np.random.default_rng(0).permutation(20), *range(20)]:
        frame, frame_name = images[row]
        assert frame.load(frame_name, True).tobytes() == expected[frame.moment[:2]]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_that_is_cut_off_keeps_its_start(tmp_path, name):
    path = save_clip(tmp_path / name, moving_noise(100, (160, 120)), rate=10, g="10")
    whole, _ = until_the_error(path, 10)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    kept, problem = until_the_error(path, 10)
    assert kept.items() <= whole.items()
    assert 45 < len(kept) < 65
    assert problem.startswith(f"{path}: is ")


def test_damage_in_the_middle_costs_only_the_frames_up_to_the_next_key_frame(tmp_path):
    path = save_clip(tmp_path / "a.mp4", moving_noise(100, (160, 120)), rate=10, g="10")
    whole, _ = until_the_error(path, 10)
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 300] = b"\xff" * 300
    path.write_bytes(content)
    kept, problem = until_the_error(path, 10)
    assert kept.items() <= whole.items()
    assert 75 < len(kept) < 100
    assert "is damaged" in problem
    *frames, (unread, _) = with_frames(tmp_path / "cache", find_photos([path]), 10)
    assert unread == UnreadFrames(problem)
    assert all(
        frame.load("", True).tobytes() == kept[frame.moment[:2]] for frame, _ in frames[::-7]
    )


def test_what_is_no_video_is_named_and_a_playlist_is_not_followed(tmp_path):
    save_clip(tmp_path / "other.mp4", moving_noise(3))
    for content in ("", "text", "ffconcat version 1.0\nfile other.mp4\n"):
        (tmp_path / "a.mp4").write_text(content)
        assert until_the_error(tmp_path / "a.mp4", 1)[1].startswith(
            f"{tmp_path}/a.mp4: is no video"
        )


def test_a_video_that_changes_during_a_run_is_noticed(tmp_path):
    path = save_clip(tmp_path / "a.mp4", moving_noise(10))
    (frame, name), *_ = with_frames(tmp_path / "cache", find_photos([path]), 1)
    save_clip(path, moving_noise(10, (32, 32)))
    with pytest.raises(HoipipeError, match="changed during the run"):
        frame.load(name, True)


PEAK = """
import sys
from pathlib import Path
from hoipipe.data.images.finding import find_photos
from hoipipe.pipeline.photos import with_frames
for frame, name in with_frames(Path(sys.argv[1]), find_photos([Path(sys.argv[2])]), 30):
    frame.load(name, True)
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def test_memory_does_not_grow_with_a_videos_length(tmp_path):
    kilobytes = []
    for count in (30, 600):  # 138 MB of pixels
        path = save_clip(
            tmp_path / f"{count}.mp4", moving_noise(count, (320, 240)), preset="ultrafast"
        )
        command = sys.executable, "-c", PEAK, tmp_path / "cache", path
        kilobytes.append(int(subprocess.run(command, capture_output=True, check=True).stdout))
    assert kilobytes[1] < kilobytes[0] + 10_000


def test_heic_is_read_upright_and_pillow_is_left_as_it_was(tmp_path):
    (photo,) = moving_noise(1)
    exif = Image.Exif()
    exif[0x0112] = 6
    heif = pillow_heif.from_pillow(photo.transpose(Image.Transpose.ROTATE_90))
    heif.save(tmp_path / "a.heic", exif=exif.tobytes(), quality=-1, chroma=444)
    difference = np.asarray(load_image(tmp_path / "a.heic", upright=True), int) - photo
    assert np.abs(difference).mean() < 2
    assert read_image_facts(tmp_path / "a.heic").as_read(upright=True)[2:4] == photo.size
    assert "HEIF" not in Image.OPEN
    (tmp_path / "cut.heic").write_bytes((tmp_path / "a.heic").read_bytes()[:-500])
    assert "cannot be decoded" in read_image_facts(tmp_path / "cut.heic").problem


def test_without_its_extra_a_file_is_named_with_the_command(tmp_path, monkeypatch, caplog):
    (photo,) = moving_noise(1)
    photo.save(tmp_path / "a.png")
    pillow_heif.from_pillow(photo).save(tmp_path / "b.HEIC")
    clip = save_clip(tmp_path / "c.mov", [photo])
    assert [name for _, name in find_photos([tmp_path])] == ["a.png", "b.HEIC", "c.mov"]
    monkeypatch.setattr("hoipipe.data.images.extras.find_spec", lambda _: None)
    assert [name for _, name in find_photos([tmp_path])] == ["a.png"]
    for extra, name in (("hoipipe[heic]", "b.HEIC"), ("hoipipe[video]", "c.mov")):
        assert any(extra in warning and name in warning for warning in caplog.messages)
    assert 'pip install "hoipipe[heic]"' in read_image_facts(tmp_path / "b.HEIC").problem
    ((unread, _),) = with_frames(Path("unused"), find_photos([clip]), 1)
    assert "c.mov: " in unread.problem and "hoipipe[video]" in unread.problem


def test_a_title_that_is_not_utf8_is_no_fault(tmp_path):
    path = save_clip(tmp_path / "a.mkv", moving_noise(5))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9avf"))
    assert len(list(sampled_frames(path, 5))) == 5


def joined(path, starts, codec):
    """Clips of three seconds, end to end, whose clocks begin at `starts`. Also all their pictures."""
    pictures = list(moving_noise(75 * len(starts)))
    content = b""
    expected = []
    for number, start in enumerate(starts):
        clip = pictures[75 * number : 75 * (number + 1)]
        content += save_clip(path, clip, rate=25, codec=codec, start=start, g="20").read_bytes()
        expected += [picture.tobytes() for _, picture in sampled_frames(path, 1000)]
    path.write_bytes(content)
    return expected


@pytest.mark.parametrize("starts", [(0, 0, 0), (1, 4, 7), (500, 1, 3600)])
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mts", "h264"), ("a.ts", "hevc"), ("a.ts", "mpeg2video"), ("a.mpg", "mpeg2video")],
)
def test_joined_clips_are_all_read_with_times_that_run_on(tmp_path, name, codec, starts):
    pictures = joined(tmp_path / name, starts, codec)
    images = with_frames(tmp_path / "cache", find_photos([tmp_path / name]), 1)
    assert [frame.moment.time for frame, _ in images] == pytest.approx(range(9), abs=0.05)
    assert [frame.moment.frame for frame, _ in images] == pytest.approx(range(0, 225, 25), abs=2)
    for frame, frame_name in [*images[::-1], *images]:
        assert frame.load(frame_name, True).tobytes() in pictures


def test_a_transport_stream_that_lost_packets_is_still_damaged(tmp_path):
    path = save_clip(tmp_path / "a.ts", moving_noise(100, (160, 120)), rate=10, g="25")
    whole, _ = until_the_error(path, 10)
    content = path.read_bytes()
    middle = len(content) // 2 // 188 * 188
    path.write_bytes(content[:middle] + content[middle + 5 * 188 :])
    kept, problem = until_the_error(path, 10)
    assert "is damaged" in problem
    assert kept.items() < whole.items()


def test_a_long_pause_in_an_mp4_keeps_its_length(tmp_path):
    path = save_clip(tmp_path / "a.mp4", moving_noise(3), rate=Fraction(1, 60))
    assert [moment.time for moment, _ in sampled_frames(path, 1)] == [0, 60, 120]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.ts", "h264"), ("a.h264", "h264"), ("a.hevc", "hevc"), ("a.m2v", "mpeg2video")],
)
@pytest.mark.parametrize("rate", [10, 30])
def test_transport_streams_and_bare_streams_are_read(tmp_path, name, codec, rate):
    save_clip(tmp_path / name, moving_noise(3 * rate), rate=rate, codec=codec)
    images = with_frames(tmp_path / ".cache", find_photos([tmp_path]), 1)
    assert [frame.moment.time for frame, _ in images] == pytest.approx([0, 1, 2])
    assert [frame.moment.frame for frame, _ in images] == [0, rate, 2 * rate]


def test_typescript_is_no_video(tmp_path, caplog):
    save_clip(tmp_path / "clip.ts", moving_noise(3))
    (tmp_path / "app.ts").write_text("Greeter.greet();\n" * 50)
    (tmp_path / "module.mts").write_text("export {};\n", "utf-16")
    (tmp_path / "empty.ts").touch()
    assert [name for _, name in find_photos([tmp_path])] == ["clip.ts"]
    assert caplog.text == ""


def test_photographs_and_videos_that_are_not_read_are_named(tmp_path, caplog):
    for name in ("a.jpg", "b.RW2", "c.jp2", "d.MXF", "notes.txt"):
        (tmp_path / name).touch()
    assert [name for _, name in find_photos([tmp_path])] == ["a.jpg"]
    photographs, videos = caplog.messages
    assert all(part in photographs for part in (str(tmp_path), "JPEG", "b.RW2, c.jp2"))
    assert "MP4" in videos and videos.endswith(": d.MXF")


def test_colours_that_cannot_be_converted_make_one_bad_file(tmp_path):
    save_clip(tmp_path / "a.mp4", moving_noise(5), x264opts="colormatrix=YCgCo")
    save_clip(tmp_path / "b.mp4", moving_noise(5))
    (unread, _), (frame, _) = with_frames(tmp_path / ".cache", find_photos([tmp_path]), 1)
    assert unread.problem.startswith(f"{tmp_path}/a.mp4: ") and "colours" in unread.problem
    assert frame.video_name == "b.mp4"

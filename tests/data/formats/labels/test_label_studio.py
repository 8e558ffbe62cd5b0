"""Label Studio's exports: their shapes, their choices, and the addresses of their images."""

import base64

import pytest
from PIL import Image

from hoipipe.data.formats.labels.label_studio import read_label_studio
from hoipipe.errors import HoipipeError
from references.tool_files.labels import rectangle, relation

SIZE = (200, 100)
PERSON_BOX = [20, 10, 80, 70]
HORSE_BOX = [60, 40, 120, 90]
PERSON = rectangle("p", "person", PERSON_BOX, SIZE)
HORSE = rectangle("h", "horse", HORSE_BOX, SIZE)
RIDE = relation("p", "h", "ride")
POINTS = {"points": [[30, 60], [45, 40], [60, 70], [40, 90]]}
IN_A_BUCKET = base64.urlsafe_b64encode(b"s3://bucket/2024/ride (1).jpg").decode()


def task(*results, address="a.jpg"):
    return {"data": {"image": address}, "annotations": [{"result": results}]}


def read(folder, *tasks):
    return read_label_studio(folder / "train.json", list(tasks), [folder])


def choice(tag, value, region="p"):
    return {"id": region, "type": "choices", "from_name": tag, "value": {"choices": [value]}}


def horse(kind, **value):
    return HORSE | {"type": kind, "value": value}


def unsized(result):
    return {key: value for key, value in result.items() if not key.startswith("original_")}


def verbs_of(labels):
    return [labels.verb[row] for row in range(len(labels.image))]


def assert_rides(labels):
    assert verbs_of(labels) == ["ride"]
    assert labels.object[0] == "horse"
    assert labels.human_box.tolist() == [PERSON_BOX]
    assert labels.object_box.tolist() == [HORSE_BOX]
    assert labels.sizes.tolist() == [list(SIZE)]


@pytest.mark.parametrize(
    "results",
    [
        [horse("polygonlabels", **POINTS, polygonlabels=["horse"])],
        [horse("polygon", **POINTS), horse("labels", **POINTS, labels=["horse"])],
        [horse("rectangle"), horse("labels", x=30, y=40, width=30, height=50, labels=["horse"])],
    ],
)
def test_a_region_of_either_shape_gives_the_box_around_it(tmp_path, results, caplog):
    assert_rides(read(tmp_path, task(PERSON, *results, RIDE)))
    assert caplog.text == ""


@pytest.mark.parametrize(("stored", "orientation"), [(SIZE, 1), (SIZE[::-1], 6)])
def test_regions_with_no_size_take_that_of_their_upright_image(tmp_path, stored, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", stored).save(tmp_path / "a.jpg", exif=exif)
    assert_rides(read(tmp_path, task(unsized(PERSON), unsized(HORSE), RIDE)))


def test_without_its_image_one_region_must_have_the_size(tmp_path):
    assert_rides(read(tmp_path, task(unsized(PERSON), HORSE, RIDE)))
    with pytest.raises(HoipipeError, match=r"\(a.jpg\), result 1: lacks original_width .* missing"):
        read(tmp_path, task(unsized(PERSON), unsized(HORSE), RIDE))


@pytest.mark.parametrize(
    ("choices", "verbs"),
    [
        ([choice("Action", "smile"), choice("quality", "blurred")], ["smile"]),
        ([choice("activity", "smile"), choice("weather", "sunny", region="other")], ["smile"]),
        ([choice("hidden", "partly"), choice("hidden", "fully", region="h")], []),
        ([choice("activity", "smile"), choice("quality", "blurred")], []),
    ],
)
def test_choices_are_read_as_verbs_or_named(tmp_path, caplog, choices, verbs):
    assert verbs_of(read(tmp_path, task(PERSON, HORSE, RIDE, *choices))) == ["ride", *verbs]
    assert f"named {choices[-1]['from_name']!r}" in caplog.text.partition("left out")[2]


def test_all_that_gives_no_label_is_counted(tmp_path, caplog):
    cup = rectangle("c", "cup", HORSE_BOX, SIZE)
    nose = horse("labels", x=1, y=1, width=0.5, labels=["nose"]) | {"id": "n", "from_name": "joint"}
    note = {"type": "textarea", "from_name": "notes", "value": {"text": ["dusk"]}}
    unseen = {"data": {"image": "b.jpg"}, "annotations": []}
    assert_rides(read(tmp_path, task(PERSON, HORSE, RIDE, cup, nose, note, note), unseen))
    (warning,) = caplog.messages
    for part in ("train.json", "1 task", "1 region", "1 'labels'", "2 'textarea'", "'notes'"):
        assert part in warning


def test_a_task_may_have_no_result(tmp_path):
    labels = read(tmp_path, task())
    assert (labels.names, verbs_of(labels)) == (["a.jpg"], [])


@pytest.mark.parametrize(
    ("region", "message"),
    [
        (horse("videorectangle", labels=["horse"], sequence=[]), "result 2: labels a video"),
        (horse("brushlabels", brushlabels=["horse"]), "result 3: .* of the type 'brushlabels'"),
        (horse("polygonlabels", points=[], polygonlabels=["horse"]), "result 2: .* no points"),
        (horse("polygonlabels", points=[[1]], polygonlabels=["horse"]), "result 2, point 1: "),
    ],
)
def test_a_region_that_cannot_be_read_is_refused_with_its_cause(tmp_path, region, message):
    with pytest.raises(HoipipeError, match=message):
        read(tmp_path, task(PERSON, region, RIDE))


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/0a1b2c3d-ride_1.jpg",
        "/data/upload/ride_1.jpg",
        "upload/3/0a1b2c3d-ride_1.jpg",
        "/storage-data/uploaded/?filepath=upload/3/0a1b2c3d-ride_1.jpg",
        "https://example.org/studio/data/upload/3/0a1b2c3d-ride_1.jpg",
        "/studio/data/local-files/?d=photos%5Cride%20(1).jpg",
        f"/tasks/7/resolve/?fileuri={IN_A_BUCKET}",
        "/tasks/7/presign/?fileuri=s3://bucket/ride%20(1).jpg",
    ],
)
def test_each_form_of_address_finds_its_file(tmp_path, address):
    (tmp_path / "ride (1).jpg").touch()
    assert read(tmp_path, task(address=address)).names == ["ride (1).jpg"]


def test_an_upload_that_fits_two_files_is_refused_until_one_has_its_name(tmp_path):
    (tmp_path / "ride (1).jpg").touch()
    (tmp_path / "ride 1.jpg").touch()
    uploaded = task(address="/data/upload/3/0a1b2c3d-ride_1.jpg")
    with pytest.raises(HoipipeError, match=r"any of ride \(1\).jpg, ride 1.jpg"):
        read(tmp_path, uploaded)
    (tmp_path / "ride 1.jpg").rename(tmp_path / "0a1b2c3d-ride_1.jpg")
    assert read(tmp_path, uploaded).names == ["0a1b2c3d-ride_1.jpg"]

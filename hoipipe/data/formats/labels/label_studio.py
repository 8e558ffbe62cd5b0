"""Label Studio's JSON export: regions in percent of their image, and relations between them.

A region is a rectangle or a polygon. A verb with no object is a choice on the person's region.
"""

import base64
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from hoipipe.data.arrays import object_array, take_or
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.labels.tool_labels import ToolLabels
from hoipipe.data.formats.triplet_table import TextColumn
from hoipipe.data.images.image_facts import ImageFacts
from hoipipe.data.vocabulary import PERSON, normalise_name
from hoipipe.errors import HoipipeError, counted, listing

# An upload is stored under its project's number, with eight random digits before its name.
UPLOADED = re.compile(r"(?:/data/upload/|(?:^|/)upload/(?=\d+/))(?:\d+/)?(?:[0-9a-f]{8}-)?([^/]+)$")
NAME_FIELD = "file_name"  # of a task's data, in the tasks that hoipipe writes
VERB_CHOICES = ("verbs", "verb", "actions", "action")  # names of the choices that are verbs
LABELLED = ("rectanglelabels", "polygonlabels", "labels")  # types of result that name a region
SHAPES = ("rectangle", "polygon")  # those that draw one, which a `labels` result repeats
DECIMALS = 3  # of a pixel, which keeps the rounding of percents out
log = logging.getLogger(__name__)


def _served_path(address: str) -> str:
    """Extract the file path from a URL. Local files, uploads and cloud storage have it in the query."""
    url = urlsplit(address)
    query = parse_qs(url.query)
    if "fileuri" in query:
        (uri,) = query["fileuri"]
        uri = uri if "://" in uri else base64.urlsafe_b64decode(f"{uri}==").decode()
        return uri.partition("://")[2]
    paths = query.get("d") or query.get("filepath") or [unquote(url.path)]
    return paths[0].replace("\\", "/")


def _as_uploaded(name: str) -> str:
    """Sanitise a file name as Label Studio's Django does on upload: `a (1).jpg` becomes `a_1.jpg`."""
    return re.sub(r"[^\w.-]", "", name.strip().replace(" ", "_"))


@dataclass(frozen=True)
class TaskImages:
    """The folders in which tasks' images are looked for, the likeliest first."""

    folders: Sequence[Path]

    @cached_property
    def _uploads(self) -> list[dict[str, set[str]]]:
        """The files of each folder, by the name that they would get as uploads."""
        per_folder = []
        for folder in self.folders:
            names = defaultdict(set)
            for name in os.listdir(folder) if folder.is_dir() else ():
                names[_as_uploaded(name)].add(name)
                names[_as_uploaded(unicodedata.normalize("NFC", name))].add(name)
            per_folder.append(dict(names))
        return per_folder

    def _before_upload(self, name: str, stored_as: str) -> str:
        """Return the original name of an uploaded file, or `name` itself if no file fits."""
        for folder, uploads in zip(self.folders, self._uploads, strict=True):
            fitting = sorted(uploads.get(name, ()))
            if len(fitting) > 1:
                raise HoipipeError(
                    f"{folder}: Label Studio's upload {stored_as} may be any of {listing(fitting)}. "
                    f"Rename the one that it is to {stored_as}"
                )
            if fitting:
                return fitting[0]
        return name

    def name(self, address: str) -> str:
        """Return a URL's path in the image folder: its longest ending that exists, or its upload."""
        path = _served_path(address)
        parts = re.split("/+", path.strip("/"))
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        for folder in self.folders:
            for ending in endings:
                if os.path.isfile(folder / ending):
                    return ending
        if uploaded := UPLOADED.search(path):
            return self._before_upload(uploaded[1], parts[-1])
        return endings[0].removeprefix("images/")

    def size(self, name: str) -> tuple[int, int] | None:
        """Return an image's upright width and height, as a browser shows it, or None if missing."""
        from hoipipe.data.images.decoding import read_header

        for folder in self.folders:
            if os.path.isfile(folder / name):
                header = read_header(folder / name)
                stored = ImageFacts("", header.orientation, header.width, header.height)
                shown = stored.as_read(upright=True)
                return shown.width, shown.height
        return None


def _image_name(data: dict[str, Any], images: TaskImages) -> str:
    """Return a task's image, as a path in the image folder."""
    if isinstance(data.get(NAME_FIELD), str):
        return str(data[NAME_FIELD])
    texts = [value for value in data.values() if isinstance(value, str)]
    return images.name(data["image"] if "image" in data or len(texts) > 1 else texts[0])


def _annotated(tasks: Entries) -> Entries:
    """Return the one annotation of each task that has any. Skipped tasks are left out."""
    rows = []
    chosen = []
    given = tasks.typed(tasks.optional("annotations"), "annotations", {list, type(None)}, "a list")
    for row, annotations in enumerate(given):
        kept = [entry for entry in annotations or () if not entry.get("was_cancelled")]
        kept = [entry for entry in kept if entry.get("ground_truth")] or kept
        if len(kept) > 1:
            raise tasks.fault(
                row, f"has {len(kept)} annotations; keep one, or mark one as the ground truth"
            )
        rows += [row] * len(kept)
        chosen += kept
    if not chosen:
        raise HoipipeError(
            f"{tasks.source}: no task has an annotation. Submit them in Label Studio, and export "
            "them as JSON, not as JSON-MIN"
        )
    return Entries(chosen, tasks.source, lambda row: tasks.location(rows[row]), np.array(rows))


def _enclosing(sized: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return the corner boxes around `x, y, width, height` boxes (N, 4) turned clockwise about x, y."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    across = sized[:, 2:3] * np.stack([cosine, sine], 1)
    down = sized[:, 3:4] * np.stack([-sine, cosine], 1)
    least = sized[:, :2] + across.clip(max=0) + down.clip(max=0)
    most = sized[:, :2] + across.clip(min=0) + down.clip(min=0)
    return np.concatenate([least, most], 1)


def _polygon_boxes(values: Entries) -> np.ndarray:
    """Return the corners (N, 4) of the box around each polygon, in percent."""
    values.refuse(
        ~np.array(list(map(bool, values.values("points"))), bool),
        lambda _: "the polygon has no points",
    )
    points = values.children("points", "point")
    vertices = points.as_numbers(points.items, "it", 2)
    starts = points.parent.searchsorted(np.arange(len(values)))
    return np.hstack([np.minimum.reduceat(vertices, starts), np.maximum.reduceat(vertices, starts)])


def _boxes(values: Entries, size: np.ndarray) -> np.ndarray:
    """Return the upright box (N, 4) around each region, in pixels of an image of `size` (N, 2)."""
    pixels = np.tile(size, 2)
    is_polygon = np.array(["points" in value for value in values.items], bool)
    box = np.zeros((len(values), 4))
    polygons = values.take(np.flatnonzero(is_polygon))
    box[is_polygon] = _polygon_boxes(polygons) * pixels[is_polygon] / 100
    rectangles = values.take(np.flatnonzero(~is_polygon))
    percent = np.stack([rectangles.numbers(key) for key in ("x", "y", "width", "height")], 1)
    turns = [turn or 0 for turn in rectangles.optional("rotation")]
    degrees = rectangles.as_numbers(turns, "rotation")
    box[~is_polygon] = _enclosing(percent * pixels[~is_polygon] / 100, degrees)
    return box.round(DECIMALS)


def _image_sizes(regions: Entries, names: Sequence[str], images: TaskImages) -> np.ndarray:
    """Return each task's image size (tasks, 2): from its regions, else its file; 0 with no region."""
    sizes = np.zeros((len(names), 2), int)
    for axis, key in enumerate(("original_width", "original_height")):
        stated = regions.as_numbers([side or 0 for side in regions.optional(key)], key)
        np.maximum.at(sizes[:, axis], regions.parent, stated.astype(int))
    for row, task in enumerate(regions.parent.tolist()):
        if not sizes[task].all():
            size = images.size(names[task])
            if size is None:
                cause = "lacks original_width or original_height, and its image is missing"
                raise regions.fault(row, cause)
            sizes[task] = size
    return sizes


def _keys(results: Entries, key: str = "id") -> list[tuple[int, Any]]:
    """Return the region that each result names under a key, by its task and its id."""
    return list(zip(results.parent.tolist(), results.optional(key), strict=True))


def _is_region(result: dict[str, Any]) -> bool:
    """Return whether a result labels a rectangle or a polygon. A `labels` result may be any shape."""
    if result["type"] == "labels":
        return "height" in result["value"] or "points" in result["value"]
    return result["type"] in LABELLED


@dataclass(frozen=True)
class _Regions:
    """The labelled rectangles and polygons of all the tasks."""

    row_of: dict[tuple[int, Any], int]  # by task and id
    task: np.ndarray
    box: np.ndarray
    name: TextColumn

    @classmethod
    def of(cls, results: Entries, sizes: np.ndarray) -> Self:
        """Read the results that are regions. `sizes` (tasks, 2) are the images' sizes."""
        values = replace(results, items=results.values("value"))
        names = values.converted(
            values.optional(*LABELLED),
            lambda lists: [name.strip() for (name,) in lists],
            lambda given: f"a region needs one label, and it has {given or 'none'}",
        )
        return cls(
            row_of={key: row for row, key in enumerate(_keys(results))},
            task=results.parent,
            box=_boxes(values, sizes[results.parent]),
            name=TextColumn.of(names),
        )

    def rows(self, results: Entries, key: str) -> np.ndarray:
        """Return the row of the region that each result names under `key`, or -1."""
        return np.array([self.row_of.get(region, -1) for region in _keys(results, key)], int)

    @property
    def is_person(self) -> np.ndarray:
        return self.name.where(lambda name: normalise_name(name) == PERSON)

    def on_people(self, results: Entries) -> np.ndarray:
        """Return a mask of the results that are about a person's region."""
        return take_or(self.is_person, self.rows(results, "id"), absent=np.False_)


# Verbs, and the rows of their people's and their objects' boxes
Pairs = tuple[list[str], np.ndarray, np.ndarray]


def _ends(relations: Entries, key: str, regions: _Regions, unread: Entries) -> np.ndarray:
    """Return the region at one end of each relation. `unread` results help explain a missing one."""
    rows = regions.rows(relations, key)

    def cause(row: int) -> str:
        end = _keys(relations, key)[row]
        if end not in _keys(unread):
            return "the relation names a missing rectangle or polygon"
        kind = unread.items[_keys(unread).index(end)]["type"]
        return (
            f"the relation joins a region of the type {kind!r}, but only rectangles and polygons "
            "with a label are read"
        )

    relations.refuse(rows < 0, cause)
    return rows


def _relation_pairs(relations: Entries, regions: _Regions, unread: Entries) -> Pairs:
    """Read relations as pairs. The person is the subject; the arrow matters only between two people."""
    start = _ends(relations, "from_id", regions, unread)
    end = _ends(relations, "to_id", regions, unread)
    is_person = regions.is_person
    relations.refuse(
        ~is_person[start] & ~is_person[end],
        lambda row: (
            f"the relation joins {regions.name[start[row]]!r} and {regions.name[end[row]]!r}, "
            f"but one of them must be {PERSON!r}"
        ),
    )
    relations.refuse(
        ~np.array(list(map(bool, relations.optional("labels"))), bool),
        lambda _: "the relation has no label, so it names no verb",
    )
    direction = np.array(relations.optional("direction"), object)
    forward = is_person[start] & ~(is_person[end] & (direction == "left"))
    backward = is_person[end] & (~forward | (direction == "bi"))
    labels = relations.children("labels", "label")
    verbs = np.array(labels.typed(labels.items, "it", {str}, "text"), object)
    ahead, back = labels.parent[forward[labels.parent]], labels.parent[backward[labels.parent]]
    return (
        [*verbs[forward[labels.parent]], *verbs[backward[labels.parent]]],
        np.concatenate([start[ahead], end[back]]),
        np.concatenate([end[ahead], start[back]]),
    )


def _verb_tags(choices: Entries, regions: _Regions) -> set[str]:
    """Return the `Choices` tags that hold verbs: those so named, or else the only one just on people."""
    tags = object_array(choices.optional("from_name"))
    if named := {tag for tag in tags if str(tag).lower() in VERB_CHOICES}:
        return named
    for_people = set(tags) - set(tags[~regions.on_people(choices)])
    if len(for_people) != 1:
        return set()
    log.warning("%s: the choices named %r are read as verbs", choices.source, *for_people)
    return for_people


def _choice_pairs(choices: Entries, regions: _Regions) -> Pairs:
    """Read the verbs that are chosen on a person's region, as pairs with no object."""
    choices.refuse(
        ~regions.on_people(choices),
        lambda _: f"its verbs are chosen for something other than the region of a {PERSON}",
    )
    labels = replace(choices, items=choices.values("value")).children("choices", "choice")
    verbs = list(labels.typed(labels.items, "it", {str}, "text"))
    return verbs, regions.rows(choices, "id")[labels.parent], np.full(len(labels), -1)


def _warn_of_unused(tasks: int, regions: int, results: Entries) -> None:
    """Warn of the tasks, regions and other results that give no label."""
    unused = []
    if tasks:
        unused.append(f"{counted(tasks, 'task')} with no submitted annotation")
    if regions:
        unused.append(f"{counted(regions, 'region')} with no relation or verb")
    kinds = Counter(zip(results.values("type"), results.optional("from_name"), strict=True))
    unused += [
        f"{counted(count, f'{kind!r} result')} named {tag!r}"
        for (kind, tag), count in kinds.items()
    ]
    if unused:
        log.warning("%s: left out %s", results.source, listing(unused, separator="; "))


def read_label_studio(path: Path, stored: list[Any], folders: Sequence[Path]) -> ToolLabels:
    """Read the parsed JSON of a Label Studio export, whose images are looked for in `folders`."""
    tasks = Entries(stored, path, lambda row: f"task {row + 1}")
    annotations = _annotated(tasks)
    annotated = tasks.take(annotations.parent)
    images = TaskImages(folders)
    names = annotated.converted(
        annotated.values("data"),
        lambda some: [_image_name(data, images) for data in some],
        lambda data: f"its data, {data!r:.80}, has no `image`",
    )
    annotations.refuse_repeats(names)
    results = annotations.named(names).children("result", "result")
    kind = object_array(results.values("type"))
    results.refuse(
        (kind == "videorectangle") | (kind == "timelinelabels"),
        lambda _: "labels a video, which is not read. Save its frames as images, and label those",
    )

    def where(mask: np.ndarray) -> Entries:
        return results.take(np.flatnonzero(mask))

    is_region = np.array(list(map(_is_region, results.items)), bool)
    sizes = _image_sizes(where(is_region), names, images)
    regions = _Regions.of(where(is_region), sizes)
    is_relation = kind == "relation"
    is_choice = kind == "choices"
    verb_tags = _verb_tags(where(is_choice), regions)
    is_verb = is_choice & np.array(
        [tag in verb_tags for tag in results.optional("from_name")], bool
    )
    is_repeat = np.isin(kind, SHAPES) & (regions.rows(results, "id") >= 0)
    unread = where(~(is_region | is_relation | is_verb | is_repeat))

    related = _relation_pairs(where(is_relation), regions, unread)
    alone = _choice_pairs(where(is_verb), regions)
    human, target = (np.concatenate(both) for both in zip(related[1:], alone[1:], strict=True))
    unpaired = np.setdiff1d(np.arange(len(regions.task)), [human, target])
    _warn_of_unused(len(tasks) - len(annotated), len(unpaired), unread)
    image = regions.task[human]
    objects = regions.name.values
    return ToolLabels(
        names=names,
        image=image,
        verb=TextColumn.of(related[0] + alone[0]),
        object=TextColumn(take_or(regions.name.codes, target, absent=len(objects)), [*objects, ""]),
        human_box=regions.box[human],
        object_box=take_or(regions.box, target, absent=np.nan),
        location=lambda row: annotations.location(image[row]),
        sizes=sizes,
    )

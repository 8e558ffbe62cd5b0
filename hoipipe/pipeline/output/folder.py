"""What `predict` writes into its `--out`: the table, the page, the pictures and any labels."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from jinja2 import Environment, FileSystemLoader

from hoipipe.data.formats.tables.table_files import write_table
from hoipipe.data.formats.triplet_table import TextColumn, TripletTable
from hoipipe.data.images.extras import HEIC, VIDEO
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.errors import counted, listing
from hoipipe.pipeline.output.files import OutputKind, Outputs
from hoipipe.pipeline.output.labels import (
    label_studio_interface,
    label_studio_task,
    labels_to_correct,
    triplets_to_label,
)
from hoipipe.pipeline.output.pictures import PictureFolder, picture_kind, picture_names
from hoipipe.pipeline.output.results import Result
from hoipipe.pipeline.output.triplet import Triplet
from hoipipe.progress import progress
from hoipipe.stages.model import Model

FORMATS = ("parquet", "csv", "jsonl")
BY_PREDICT = "predict"  # in the ledger, tells its table from an export of the same name
INDEX = "index.html"
LABEL_FILES = {"table": ["labels.csv"], "label-studio": ["label-studio.json", "label-studio.xml"]}
# The columns that `predict` adds to the prediction table. Each is the `Triplet` attribute of its name.
EXTRA_COLUMNS = {"person": pa.int32(), "object_number": pa.int32()}
VIDEO_COLUMNS = {"frame": pa.int64(), "time": pa.float64()}  # only if an input is a video
NO_BOX = (np.nan,) * 4
NOT_IN_BROWSERS = (*HEIC.suffixes, ".tif", ".tiff", ".ppm", ".pgm")
log = logging.getLogger(__name__)


def render_index(
    results: Sequence[Result], pictures: dict[str, str], table: str, min_score: float
) -> str:
    """Render the page, with a card per photograph or video. `pictures` are paths relative to it."""
    cards: dict[str, dict[str, Any]] = {}
    for result in results:
        card = {
            "name": result.name,
            "picture": quote(pictures[result.name]),
            "isVideo": result.frame is not None,
            "lines": [],
        }
        cards.setdefault(result.name, card)["lines"] += [
            [
                triplet.person,
                triplet.verb,
                triplet.object or "",
                round(triplet.score, 4),
                triplet.time,
            ]
            for triplet in result.shown
        ]
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
    )
    template = environment.get_template("index.html")
    return template.render(cards=list(cards.values()), table=table, min_score=min_score)


def results_table(results: Sequence[Result], has_video: bool) -> pa.Table:
    """Make `predict`'s table, with a row for each triplet of the results."""
    triplets = [triplet for result in results for triplet in result.triplets]

    def column(name: str) -> list[Any]:
        return [getattr(triplet, name) for triplet in triplets]

    def text(name: str) -> TextColumn:
        return TextColumn(np.arange(len(triplets)), column(name))

    def boxes(name: str) -> np.ndarray:
        return np.array([box or NO_BOX for box in column(name)], np.float32).reshape(-1, 4)

    table = TripletTable(
        image=text("image"),
        verb=text("verb"),
        role=text("role"),
        object=text("object"),
        score=np.array(column("score"), float),
        human_box=boxes("human_box"),
        object_box=boxes("object_box"),
        learned=frozenset(triplet.image for triplet in triplets if triplet.model_learned_image),
    ).arrow()
    for name, kind in (EXTRA_COLUMNS | VIDEO_COLUMNS if has_video else EXTRA_COLUMNS).items():
        table = table.append_column(name, pa.array(column(name), kind))
    return table


def _files(forms: Iterable[str], labels: Iterable[str]) -> dict[str, OutputKind]:
    """Return the kind of each file beside the pictures, for these table formats and label formats."""
    files: dict[str, OutputKind] = {f"predictions.{form}": "table" for form in forms}
    files |= {name: "labels" for kind in labels for name in LABEL_FILES[kind]}
    return files | {INDEX: "page"}


@dataclass(frozen=True)
class PredictionFolder:
    """A folder with a model's table in one `form`, a picture of each of the `inputs`, and a page.

    `labels` are keys of `LABEL_FILES`.
    """

    folder: Path
    model: Model
    inputs: Sequence[tuple[ImageFolder, str]]
    form: str
    labels: Collection[str]

    @property
    def _table(self) -> str:
        return f"predictions.{self.form}"

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs(self.folder, [self.model.path])

    @cached_property
    def _pictures(self) -> PictureFolder:
        return PictureFolder(self._outputs, picture_names(name for _, name in self.inputs))

    def claim(self) -> None:
        """Raise if the result would replace a user's file."""
        self._pictures.claim(self.inputs)
        for name, kind in _files([self.form], self.labels).items():
            self._outputs.claim(name, kind)

    def _clear_earlier_result(self, results: Sequence[Result]) -> None:
        """Delete what an earlier run wrote and this one will not, except files that the user edited."""
        outputs = self._outputs
        wanted = _files([self.form], self.labels)
        others = {
            name: kind for name, kind in _files(FORMATS, LABEL_FILES).items() if name not in wanted
        }
        pictures = self._pictures.others(result.name for result in results)
        others |= {name: picture_kind(name) for name in pictures}
        earlier = [
            name
            for name, kind in others.items()
            if outputs.is_listed(name, kind)
            and (self.folder / name).exists()
            and (kind != "table" or outputs.made_from(name, kind) in (None, BY_PREDICT))
        ]
        edited = [name for name in earlier if not outputs.delete(name, others[name])]
        if deleted := len(earlier) - len(edited):
            files = counted(deleted, "file")
            log.info("replacing the earlier result in %s, and removing its %s", self.folder, files)
        elif (self.folder / self._table).exists():
            log.info("replacing the earlier result in %s", self.folder)
        if edited:
            log.warning("kept from an earlier result, as you have edited them: %s", listing(edited))

    def _write_pictures(self, results: Sequence[Result], fps: float) -> None:
        videos = defaultdict(list)
        with progress("pictures", len(results), "image") as bar:
            for result in results:
                if result.frame is None:
                    self._pictures.write(result)
                    bar.update()
                else:
                    videos[result.name].append(result)
            for frames in videos.values():
                self._pictures.write_video(frames, fps)
                bar.update(len(frames))

    def _write_tasks(self, stills: Sequence[Result], triplets: Sequence[list[Triplet]]) -> None:
        """Write Label Studio's two files, with these `triplets` for each photograph."""
        vocabulary = self.model.vocabulary
        tasks = []
        left_out = []
        for result, to_label in zip(stills, triplets, strict=True):
            if result.name.lower().endswith(NOT_IN_BROWSERS):
                left_out.append(result.name)
            else:
                tasks.append(label_studio_task(result, to_label, vocabulary))
        if left_out:
            log.warning(
                "Label Studio's tasks leave out these, which browsers cannot show; convert them to "
                "JPEG: %s",
                listing(left_out),
            )
        contents = json.dumps(tasks, indent=1), label_studio_interface(vocabulary)
        for name, content in zip(LABEL_FILES["label-studio"], contents, strict=True):
            self._outputs.write(name, "labels", content)

    def _write_labels(self, results: Sequence[Result]) -> None:
        stills = [result for result in results if result.frame is None]
        if len(stills) < len(results):
            log.warning("the labels leave out videos, whose frames are no files to train on")
        triplets = triplets_to_label(stills)
        if "table" in self.labels:
            by_name = dict(zip((result.name for result in stills), triplets, strict=True))
            with self._outputs.replacing(LABEL_FILES["table"][0], "labels") as path:
                write_table(labels_to_correct(by_name, self.model.vocabulary), path)
        if "label-studio" in self.labels:
            self._write_tasks(stills, triplets)

    def write(self, results: Sequence[Result], min_score: float, fps: float) -> None:
        """Write all the files, the table first."""
        has_video = any(VIDEO.is_for(name) for _, name in self.inputs)
        with self._outputs.locked():
            self.claim()
            self._pictures.mark()
            self._clear_earlier_result(results)
            with self._outputs.replacing(self._table, "table", BY_PREDICT) as path:
                write_table(results_table(results, has_video), path)
            if self.labels:
                self._write_labels(results)
            self._write_pictures(results, fps)
            pictures = {name: self._pictures.output_name(name) for name in self._pictures.names}
            page = render_index(results, pictures, self._table, min_score)
            self._outputs.write(INDEX, "page", page)

"""What `predict` writes into its `--out`, and prints."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.tables.table_files import write_table
from hoipipe.data.images.extras import HEIC, VIDEO
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.images.video_frames import VideoFrame
from hoipipe.data.split import ScoredTriplets
from hoipipe.errors import counted, listing
from hoipipe.pipeline.found.index_page import render_index
from hoipipe.pipeline.found.named_triplets import Sighting, Triplet, sightings_in
from hoipipe.pipeline.found.picture_folder import PictureFolder, picture_kind, picture_names
from hoipipe.pipeline.found.prefilled_labels import (
    label_studio_interface,
    label_studio_task,
    labels_to_correct,
    triplets_to_label,
)
from hoipipe.pipeline.outputs import OutputKind, Outputs
from hoipipe.pipeline.printing import align_columns, printable
from hoipipe.pipeline.runs.finished_model import FinishedModel
from hoipipe.progress import progress
from hoipipe.stages.graph.image_set import Subset

FORMATS = ("parquet", "csv", "jsonl")
BY_PREDICT = "predict"  # in the ledger, tells its table from an export of the same name
INDEX = "index.html"
LABEL_FILES = {"table": ["labels.csv"], "label-studio": ["label-studio.json", "label-studio.xml"]}
NUMBERS = {"person": pa.int32(), "object_number": pa.int32()}
PLACE_IN_VIDEO = {"frame": pa.int64(), "time": pa.float64()}
NOT_IN_BROWSERS = (*HEIC.suffixes, ".tif", ".tiff", ".ppm", ".pgm")
log = logging.getLogger(__name__)


def format_sighting(sighting: Sighting) -> str:
    """Its title, and person by person a line for each verb, with its objects and best score."""
    actions = defaultdict(list)
    for triplet in sorted(sighting.shown, key=lambda triplet: triplet.person):
        actions[triplet.person, triplet.verb].append(triplet)
    rows = []
    for (number, verb), own in actions.items():
        objects = ", ".join(dict.fromkeys(triplet.object or "-" for triplet in own))
        rows.append(("", f"person {number}", verb, objects, own[0].score))
    return f"{printable(sighting.title)}\n{align_columns(rows, 4) or '  nothing found'}"


def _files(forms: Iterable[str], labels: Iterable[str]) -> dict[str, OutputKind]:
    """The files beside the pictures, for these formats of the table and these kinds of labels."""
    files: dict[str, OutputKind] = {f"predictions.{form}": "table" for form in forms}
    files |= {name: "labels" for kind in labels for name in LABEL_FILES[kind]}
    return files | {INDEX: "page"}


@dataclass(frozen=True)
class PredictionFolder:
    """A folder with a model's table in one `form`, a picture of each of the `inputs`, and a page.

    `labels` are keys of `LABEL_FILES`.
    """

    folder: Path
    model: FinishedModel
    inputs: Sequence[tuple[ImageFolder, str]]
    form: str
    labels: Collection[str]

    @property
    def _table(self) -> str:
        return f"predictions.{self.form}"

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs(self.folder, [self.model.file.path])

    @cached_property
    def _pictures(self) -> PictureFolder:
        return PictureFolder(self._outputs, picture_names(name for _, name in self.inputs))

    def claim(self) -> None:
        """Raise if the result would replace a user's file."""
        self._pictures.claim(self.inputs)
        for name, kind in _files([self.form], self.labels).items():
            self._outputs.claim(name, kind)

    def _as_table(
        self, predictions: ScoredTriplets, photos: Subset, sightings: Sequence[Sighting]
    ) -> pa.Table:
        """The prediction table, with the numbers; and if any input is a video, with frames and times."""
        split = photos.images.labels
        names = split.images.name.copy()
        names[photos.rows] = [sighting.name for sighting in sightings]
        triplets = [triplet for sighting in sightings for triplet in sighting.triplets]
        learned = frozenset(own.image for own in triplets if own.model_learned_image)
        table = replace(to_table(predictions, names, split.vocabulary), learned=learned).arrow()
        has_video = any(VIDEO.is_for(name) for _, name in self.inputs)
        for name, kind in (NUMBERS | PLACE_IN_VIDEO if has_video else NUMBERS).items():
            values = pa.array([getattr(triplet, name) for triplet in triplets], kind)
            table = table.append_column(name, values)
        return table

    def _clear_earlier_result(self, sightings: Sequence[Sighting]) -> None:
        """Delete what an earlier run wrote and this one will not. What a user has edited stays."""
        outputs = self._outputs
        wanted = _files([self.form], self.labels)
        others = {
            name: kind for name, kind in _files(FORMATS, LABEL_FILES).items() if name not in wanted
        }
        pictures = self._pictures.others(sighting.name for sighting in sightings)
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

    def _write_pictures(self, photos: Subset, sightings: Sequence[Sighting], fps: float) -> None:
        images = photos.images
        videos = defaultdict(list)
        with progress("pictures", len(photos), "image") as bar:
            for row, sighting in zip(photos.rows.tolist(), sightings, strict=True):
                source = images.labels.images.source[row]
                if isinstance(source, VideoFrame):
                    videos[sighting.name].append((source, sighting))
                    continue
                facts = images.facts[row]
                assert facts
                self._pictures.write(
                    sighting.name, source.path(sighting.name), facts, sighting.shown
                )
                bar.update()
            for frames in videos.values():
                self._pictures.write_video(frames, fps)
                bar.update(len(frames))

    def _write_tasks(self, photos: Subset, triplets: dict[int, list[Triplet]]) -> None:
        """Write Label Studio's two files. `triplets` are by the photographs' rows in `photos`."""
        vocabulary = self.model.vocabulary
        images = photos.sized.images
        unseen = [row for row in triplets if images.name[row].lower().endswith(NOT_IN_BROWSERS)]
        if unseen:
            log.warning(
                "Label Studio's tasks leave out these, which browsers cannot show; convert them to "
                "JPEG: %s",
                listing(images.name[unseen]),
            )
        tasks = [
            label_studio_task(images, row, triplets[row], vocabulary)
            for row in sorted(triplets.keys() - unseen)
        ]
        contents = json.dumps(tasks, indent=1), label_studio_interface(vocabulary)
        for name, content in zip(LABEL_FILES["label-studio"], contents, strict=True):
            self._outputs.write(name, "labels", content)

    def _write_labels(self, photos: Subset, sightings: Sequence[Sighting]) -> None:
        stills = {row: own for row, own in enumerate(sightings) if own.frame is None}
        if len(stills) < len(sightings):
            log.warning("the labels leave out videos, whose frames are no files to train on")
        triplets = dict(zip(stills, triplets_to_label(stills.values()), strict=True))
        if "table" in self.labels:
            by_name = {stills[row].name: own for row, own in triplets.items()}
            with self._outputs.replacing(LABEL_FILES["table"][0], "labels") as path:
                write_table(labels_to_correct(by_name, self.model.vocabulary), path)
        if "label-studio" in self.labels:
            self._write_tasks(photos, triplets)

    def write(
        self, predictions: ScoredTriplets, photos: Subset, min_score: float, fps: float
    ) -> list[Sighting]:
        """Write it all, the table first. Gives what was found in each photograph or frame."""
        learned = self.model.learned.among(photos.images)
        sightings = sightings_in(predictions, photos.images.labels, photos.rows, learned)
        with self._outputs.locked():
            self.claim()
            self._pictures.mark()
            self._clear_earlier_result(sightings)
            with self._outputs.replacing(self._table, "table", BY_PREDICT) as path:
                write_table(self._as_table(predictions, photos, sightings), path)
            if self.labels:
                self._write_labels(photos, sightings)
            self._write_pictures(photos, sightings, fps)
            pictures = {name: self._pictures.output_name(name) for name in self._pictures.names}
            page = render_index(sightings, pictures, self._table, min_score)
            self._outputs.write(INDEX, "page", page)
        return sightings

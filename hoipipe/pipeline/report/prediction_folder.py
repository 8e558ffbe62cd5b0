"""What `predict` writes into its `--out`, and prints."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hoipipe.data.formats.joining import to_table
from hoipipe.data.formats.table_files import write_table
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.errors import counted
from hoipipe.pipeline.outputs import Outputs
from hoipipe.pipeline.printing import align_columns, printable
from hoipipe.pipeline.report.named_triplets import (
    Triplet,
    name_triplets,
    number_people,
    worth_saying,
)
from hoipipe.pipeline.report.picture_folder import PictureFolder
from hoipipe.pipeline.runs.finished_model import FinishedModel
from hoipipe.progress import progress
from hoipipe.stages.graph.image_set import Subset

log = logging.getLogger(__name__)


def _shown_triplets(predictions: ScoredTriplets, photos: Subset) -> dict[str, list[Triplet]]:
    """By photograph, the triplets that its picture and the terminal show."""
    labels = photos.images.labels
    by_photo: dict[str, list[Triplet]] = {name: [] for name in photos.names}
    for triplet in name_triplets(predictions, labels.images.name, labels.vocabulary):
        by_photo[triplet.image].append(triplet)
    return {name: worth_saying(triplets, labels.vocabulary) for name, triplets in by_photo.items()}


def format_triplets(name: str, triplets: Sequence[Triplet]) -> str:
    """A photograph's name, and person by person a line for each verb, with its objects and best score."""
    people = number_people(triplet.human_box for triplet in triplets)
    actions = defaultdict(list)
    for triplet in sorted(triplets, key=lambda triplet: people[triplet.human_box]):
        actions[people[triplet.human_box], triplet.verb].append(triplet)
    rows = []
    for (number, verb), own in actions.items():
        objects = ", ".join(dict.fromkeys(triplet.object or "-" for triplet in own))
        rows.append(("", f"person {number}", verb, objects, own[0].score))
    return f"{printable(name)}\n{align_columns(rows, 4) or '  nothing found'}"


@dataclass(frozen=True)
class PredictionFolder:
    """A folder with a model's table, and a picture of each photograph."""

    folder: Path
    model: FinishedModel

    @property
    def _table(self) -> Path:
        return self.folder / "predictions.parquet"

    @property
    def _pictures(self) -> PictureFolder:
        return PictureFolder(self.folder / "pictures")

    @property
    def _outputs(self) -> Outputs:
        return Outputs([self.model.file.path])

    def claim(self, photos: Sequence[tuple[ImageFolder, str]]) -> None:
        """Raise if the result for these photographs would replace a user's file."""
        self._pictures.check(photos)
        self._outputs.claim(self._table, "table")

    def _write_table(self, predictions: ScoredTriplets, photos: Subset) -> None:
        """Pictures of other photographs go with the table that they belonged to."""
        labels = photos.images.labels
        learned = labels.images.name[self.model.learned(photos.images)]
        table = to_table(predictions, labels.images.name, labels.vocabulary)
        replacing = self._table.exists()
        with self._outputs.writing(self._table, "table"):
            removed = self._pictures.keep_only(photos.names)
            write_table(replace(table, learned=frozenset(learned)), self._table)
        if removed:
            pictures = counted(removed, "picture")
            log.info(
                "replaced the earlier result in %s, and removed its %s of other photographs",
                self.folder,
                pictures,
            )
        elif replacing:
            log.info("replaced the earlier result in %s", self.folder)

    def write(self, predictions: ScoredTriplets, photos: Subset) -> dict[str, list[Triplet]]:
        """Write the table and the pictures. Gives the triplets that each picture shows."""
        self._write_table(predictions, photos)
        shown = _shown_triplets(predictions, photos)
        files = photos.images.file_checksums(photos.rows)
        with progress("pictures", len(photos), "image") as bar:
            for name, (path, checksum) in zip(photos.names, files.items(), strict=True):
                self._pictures.write(name, path, checksum, shown[name])
                bar.update()
        return shown

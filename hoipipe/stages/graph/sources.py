"""Where a node of perception draws from: a network, results files, or the annotations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from hoipipe.cache.keys import digest, item_keys
from hoipipe.cache.memo import file_checksum, remember_from_file
from hoipipe.data.arrays import positions
from hoipipe.models.perception.borrowing import SEEN_JOINT
from hoipipe.models.perception.catalogue import MIDPOINTS, NetworkFamily, looking_for
from hoipipe.models.perception.from_annotations import FromAnnotations, annotated_values
from hoipipe.models.perception.from_results import FromResults, ResultsConfig
from hoipipe.models.perception.interfaces import InputImage
from hoipipe.models.perception.network import Network, NetworkConfig
from hoipipe.models.perception.own_networks import OwnNetwork
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.settings.own_parts import OwnPart
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import Detectron2Settings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.own_code import own_checksums
from hoipipe.versions import version_of

T = TypeVar("T", covariant=True)


@dataclass(frozen=True, eq=False)
class Source(ABC, Generic[T]):
    """What a `setting` names: the part of a key that stands for it, and a way to open it as a T.

    It is sent to workers. The methods that it shares with `ImageNode` mean the same.
    """

    cache: Path
    setting: str

    @abstractmethod
    def open(self, device: str) -> T:
        """The detector, segmenter, pose estimator or backbone, ready to be called."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Its part of the key's settings."""

    @abstractmethod
    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """A fingerprint per image for each thing that it reads of the image."""

    def inputs(self) -> dict[str, str]:
        """Hashes of what it reads for all images alike."""
        return {}

    def code(self) -> str:
        """Its network's name in `versions.py`."""
        return ""

    def notes(self) -> dict[str, Any]:
        """What the user called it."""
        return {}

    def files(self, subset: Subset) -> dict[Path, str]:
        """The files that it reads for these images, with their checksums."""
        return {}

    def not_downloaded(self) -> str:
        """Why it cannot be hashed yet, or the empty string."""
        return ""

    def check(self) -> None:
        """Raise if it could not be opened."""

    def category_names(self, splits: Sequence[str]) -> list[str] | None:
        """The categories that its boxes can have in these splits, or None if that is not known."""
        return None

    def midpoint(self) -> float:
        """The score that stands for 0.5 among its boxes, or 0 if they are like DETR's."""
        return 0

    def extents(self, images: ImageSet) -> np.ndarray | None:
        """(N, 2): how far each image's boxes reach, if they come from elsewhere and need no pixels."""
        return None


@dataclass(frozen=True, eq=False)
class NetworkSource(Source[T]):
    """A pretrained network. It is found, and downloaded if allowed, only when it is first needed."""

    family: NetworkFamily[T]
    value: str
    config: NetworkConfig
    detectron2: Detectron2Settings
    download: bool
    keyed_as: str  # the setting's name in keys, which every feature set's backbone shares
    objects: tuple[str, ...] = field(default=(), kw_only=True)  # that a detector is to look for

    @cached_property
    def network(self) -> Network[T]:
        """The network that the setting's value names."""
        found = self.family.find(
            self.setting, self.value, self.config, self.detectron2, self.download
        )
        return looking_for(self.objects, found)

    @cached_property
    def checksums(self) -> dict[Path, str]:
        """Those of the network's files."""
        files = self.network.weights.files
        return {path: file_checksum(self.cache, path, self.setting) for path in files}

    @property
    def weight_checksums(self) -> list[str]:
        """Those of its weights alone, without its configs."""
        return [
            total for path, total in self.checksums.items() if path.suffix not in (".json", ".yaml")
        ]

    @property
    def cpu_only(self) -> bool:
        """Whether it runs in int8, which is for CPUs."""
        return self.config.precision == "int8"

    @property
    def int8_on_cpu(self) -> bool:
        """Whether a CPU runs it in int8, if it can."""
        return self.cpu_only or self.config.precision == "auto"

    def open(self, device: str) -> T:
        """The network, loaded once per process."""
        return self.network.load(prepare_process("cpu" if self.cpu_only else device))

    def settings(self) -> dict[str, Any]:
        """The whole of its config."""
        prefix = self.keyed_as.partition(".")[0]
        return {f"{prefix}.{name}": value for name, value in self.network.config.keyed().items()}

    def inputs(self) -> dict[str, str]:
        """Its code and its files' content, which are the same wherever those files lie."""
        inputs = {self.keyed_as: digest(self.code(), list(self.checksums.values()))}
        is_detector = self.keyed_as == "detect.boxes"
        is_halved = self.config.precision in ("float16", "bfloat16")
        if is_detector and is_halved and self.network.weights.model_type not in ("", "detr"):
            inputs["half"] = str(version_of("half"))
        return inputs | {"int8": str(version_of("int8"))} if self.int8_on_cpu else inputs

    def code(self) -> str:
        """Its implementation's name."""
        return self.network.implementation.name

    def notes(self) -> dict[str, Any]:
        """The setting's value."""
        return {"source": self.value}

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Of the pixels."""
        return [images.pixel_fingerprints]

    def files(self, subset: Subset) -> dict[Path, str]:
        """The network's."""
        return self.checksums

    def not_downloaded(self) -> str:
        """Says so if its weights are not here, and may not be fetched."""
        return self.network.weights.absent

    def check(self) -> None:
        """Raise if its weights or its packages are missing."""
        self.network.check()

    def category_names(self, splits: Sequence[str]) -> list[str] | None:
        """Those that its config lists."""
        return list(self.network.weights.categories) or None

    def midpoint(self) -> float:
        """That of its type of model."""
        return MIDPOINTS.get(self.network.weights.model_type, 0)


@dataclass(frozen=True, eq=False)
class OwnSource(NetworkSource[Any]):
    """A network that is the user's own `part`. It reads its own settings, and not the config."""

    part: OwnPart

    @cached_property
    def network(self) -> Network[Any]:
        """That of its class."""
        return OwnNetwork.of(self.part)

    @cached_property
    def checksums(self) -> dict[Path, str]:
        """Those of the files that its settings name."""
        return own_checksums(self.cache, self.part)

    @property
    def weight_checksums(self) -> list[str]:
        """Its class's name, and all else but its code that makes its features what they are."""
        files = self.part.files().values()
        values = [value for name, value in self.part.pick().items() if name not in files]
        return [self.part.plugin.name, digest(values), *self.checksums.values()]

    @property
    def cpu_only(self) -> bool:
        """Never: the precision is not its own setting."""
        return False

    @property
    def int8_on_cpu(self) -> bool:
        """Never, likewise."""
        return False

    def settings(self) -> dict[str, Any]:
        """Its own."""
        return self.part.pick()


def network_source(
    cache: Path,
    setting: str,
    family: NetworkFamily[T],
    config: NetworkConfig,
    settings: Settings,
    download: bool,
    keyed_as: str,
) -> NetworkSource[T]:
    """The network that one of a run's settings names: one of the family, or the user's own."""
    value = settings.flat()[setting]
    fields = cache, setting, family, value, config, settings.detectron2, download, keyed_as
    if setting in settings.own:
        return OwnSource(*fields, settings.own[setting])
    return NetworkSource(*fields)


@dataclass(frozen=True, eq=False)
class ResultsSource(Source[FromResults]):
    """A results file, or one per split."""

    config: ResultsConfig
    _checksums: dict[str, str] = field(default_factory=dict, init=False)

    def checksum(self, split: str) -> str:
        """That of a split's file, as it was when first asked for."""
        if split not in self._checksums:
            self._checksums[split] = file_checksum(
                self.cache, self.config.path(split), self.setting
            )
        return self._checksums[split]

    def remembered(self, split: str, compute: Callable[[], Any], *key_parts: Any) -> Any:
        """What `compute` finds in a split's file. `key_parts` are all else that it depends on."""
        checksum = self.checksum(split)
        numbering = self.config.numbering and vars(self.config.numbering)
        objects = self.config.objects.get(split, ())
        key = digest(checksum, self.config.field, numbering, *key_parts, *objects)
        return remember_from_file(self.cache, key, self.config.path(split), checksum, compute)

    def open(self, device: str) -> FromResults:
        """A reader of the files."""
        return FromResults(self.config)

    def settings(self) -> dict[str, Any]:
        """Not the path: a file counts by its content, which is in each image's key."""
        return {self.setting: "a file"}

    def inputs(self) -> dict[str, str]:
        """The names that `detect.categories` gives its numbers."""
        numbering = self.config.numbering
        return {"categories": digest(vars(numbering))} if numbering else {}

    def notes(self) -> dict[str, Any]:
        """The path."""
        return {"source": self.config.pattern}

    def _content(self, split: str) -> str:
        """A hash of a split's file, and of how it is understood where that makes a difference."""
        config = self.config
        interpretation = []
        if config.field == "keypoints" or config.objects.get(split):
            compute = partial(config.interpretation, split)
            interpretation = self.remembered(split, compute, "interpretation", SEEN_JOINT)
        checksum = self.checksum(split)
        return digest(checksum, interpretation) if interpretation else checksum

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Of the image's size and name, and of its split's file."""
        splits = images.labels.images.split
        names = sorted(set(splits))
        of_files = item_keys(self._content(name).encode() for name in names)
        return [
            images.size_fingerprints,
            images.label_fingerprints.name,
            of_files[positions(splits, names)],
        ]

    def files(self, subset: Subset) -> dict[Path, str]:
        """Those of the images' splits."""
        names = set(subset.images.labels.images.split[subset.rows])
        return {self.config.path(name): self.checksum(name) for name in names}

    def _names_in(self, split: str) -> list[str]:
        return self.config.read(split).names

    def category_names(self, splits: Sequence[str]) -> list[str]:
        """Those that occur in the files of these splits."""
        names = []
        for split in splits:
            if self.config.path(split).exists():
                names += self.remembered(split, partial(self._names_in, split), "names")
        return names

    def _reach(self, images: ImageSet, rows: Iterable[int]) -> list[list[float]]:
        detections = self.open("cpu").detect([InputImage(images.labels, row) for row in rows])
        return [boxes.box[:, 2:].max(0, initial=0).tolist() for boxes in detections]

    def extents(self, images: ImageSet) -> np.ndarray:
        """(N, 2): how far each image's boxes in the files reach."""
        splits = images.labels.images.split
        extents = np.zeros((len(images), 2))
        for split in sorted(set(splits)):
            rows = np.flatnonzero(splits == split)
            names = images.label_fingerprints.name[rows]
            extents[rows] = self.remembered(
                split, partial(self._reach, images, rows), "extents", names
            )
        return extents


@dataclass(frozen=True, eq=False)
class AnnotationSource(Source[FromAnnotations]):
    """The dataset's own labels."""

    field: str  # that is read, by COCO's name: `bbox`, `segmentation` or `keypoints`

    def open(self, device: str) -> FromAnnotations:
        """A reader of the labels."""
        return FromAnnotations()

    def settings(self) -> dict[str, Any]:
        """The setting itself."""
        return {self.setting: "annotations"}

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Of the image's size, and of its boxes with the field that is read."""
        labels = images.label_fingerprints
        if self.field == "bbox":
            return [images.size_fingerprints, labels.boxes]
        values = annotated_values(images.labels.instances, self.field)
        return [images.size_fingerprints, labels.boxes_with(values)]

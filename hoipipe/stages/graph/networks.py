"""Resolving a setting such as `detect.boxes=detr` to a network's weights, cache key and class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.cache.memo import file_checksum
from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.files import file_version
from hoipipe.data.vocabulary import PERSON, normalise_name
from hoipipe.errors import HoipipeError
from hoipipe.models.perception.checked_network import CheckedNetwork
from hoipipe.models.perception.detectron2_zoo import find_detectron2_weights
from hoipipe.models.perception.network import NetworkConfig, NotDownloadedError, Weights, require
from hoipipe.models.perception.weights import (
    find_detr_checkpoint,
    find_transformers_weights,
    with_commit,
)
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.models.runtime.process import loaded_once
from hoipipe.settings.networks import (
    ANY_MODEL,
    DETECTRON2,
    DETR,
    DETR_CHECKPOINT,
    NETWORKS,
    NetworkType,
    hub_name_of,
    table_setting,
)
from hoipipe.settings.plugin_settings import ConfiguredPlugin
from hoipipe.settings.run_settings import Settings
from hoipipe.settings.stage_settings import Detectron2Settings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.sources import Source, SourceKey
from hoipipe.versions import version_of

T = TypeVar("T", covariant=True)
PACKAGE = "hoipipe.models.networks"
CHECKPOINT_SIDE = 800  # at which the original DETR was trained
HALF_PRECISIONS = ("float16", "bfloat16")


@dataclass(frozen=True, eq=False)
class NetworkSpec(Source[T]):
    """The pretrained network that `setting=value` names, before it is loaded.

    Making one reads nothing. Its weights are found when they are first needed, and fetched if `download`
    allows. `open` gives a T: a `Detector`, `Segmenter`, `PoseEstimator` or `Backbone`.
    """

    value: str
    precision: str
    side: int  # as in `NetworkConfig`
    objects: tuple[str, ...]  # that a prompted detector is to look for
    detectron2: Detectron2Settings
    download: bool

    @staticmethod
    def of(
        cache: Path | None,
        setting: str,
        settings: Settings,
        download: bool,
        objects: Sequence[str] = (),
    ) -> "NetworkSpec[Any]":
        """Return the network that one of a run's settings names, which may be a plug-in."""
        values = settings.flat()
        prefix = setting.rpartition(".")[0]
        takes_side = setting == "detect.boxes" or prefix != "detect"
        plugin = settings.plugins.get(setting)
        build = partial(PluginSpec, plugin=plugin) if plugin else NetworkSpec
        spec: NetworkSpec[Any] = build(
            cache=cache,
            setting=setting,
            value=values[setting],
            precision=values[f"{prefix}.precision"],
            side=(values.get(f"{prefix}.side") or 0) if takes_side else 0,
            objects=tuple(sorted({PERSON, *map(normalise_name, objects)})),
            detectron2=settings.detectron2,
            download=download,
        )
        return spec

    @property
    def _table(self) -> dict[str, NetworkType]:
        return NETWORKS[table_setting(self.setting)]

    @property
    def _named_type(self) -> NetworkType:
        """The entry of `NETWORKS` that the setting's value selects, without reading any file."""
        if self.setting == "detect.boxes" and self.value.lower().endswith(".pth"):
            return DETR_CHECKPOINT
        return self._table.get(self.value, self._table[ANY_MODEL])

    @property
    def type(self) -> NetworkType:
        """The network's entry in `NETWORKS`. A folder or hub name is matched by its `model_type`."""
        if self._named_type is not self._table[ANY_MODEL]:
            return self._named_type
        model_type = self.weights.model_type
        matching = (entry for entry in self._table.values() if model_type in entry.model_types)
        return next(matching, self._named_type)

    @property
    def name(self) -> str:
        """The name of the network's code, in keys and in `versions.py`."""
        return self.type.key or self.type.implementation

    @property
    def full_name(self) -> str:
        """The value as a model's file records it: a default model is `hub name@commit`."""
        return with_commit(hub_name_of(self.setting, self.value))

    def _find_weights(self) -> Weights:
        named = self._named_type
        if named is DETR_CHECKPOINT:
            return find_detr_checkpoint(self.value, self.setting)
        if self.value == DETECTRON2 and self.value in self._table:
            model = "poser" if self.setting == "detect.keypoints" else "detector"
            return find_detectron2_weights(self.detectron2, model, self.download)
        if named.hub_name or named is self._table[ANY_MODEL]:
            name = named.hub_name or self.value
            return find_transformers_weights(name, self.setting, named.architecture, self.download)
        return Weights(categories=named.categories, stride=named.stride, channels=named.channels)

    @cached_property
    def weights(self) -> Weights:
        """The network's files. Without `download`, those not on this machine are marked `absent`."""
        if self.precision == "int8" and not self._named_type.has_int8:
            raise HoipipeError(
                f"{self.setting}={self.value} cannot run in int8, which is for transformers' models; "
                f"change {self.setting.rpartition('.')[0]}.precision"
            )
        try:
            return self._find_weights()
        except NotDownloadedError as error:
            is_detr = hub_name_of(self.setting, self.value) == DETR
            categories = tuple(coco_categories().values()) if is_detr else ()
            return Weights(categories=categories, absent=str(error))

    @property
    def config(self) -> NetworkConfig:
        """The options that the network is loaded with."""
        if self.type is DETR_CHECKPOINT:
            is_dc5 = "dc5" in Path(self.value).name.lower()  # which the weights do not show
            return NetworkConfig(self.precision, self.side or CHECKPOINT_SIDE, dilated=is_dc5)
        if not self.type.prompted:
            return NetworkConfig(self.precision, self.side)
        if self.side:
            raise HoipipeError("OWLv2 has one input size; set detect.side=auto")
        return NetworkConfig(self.precision, objects=self.objects)

    @cached_property
    def checksums(self) -> dict[Path, str]:
        """The checksum of each of the network's files."""
        return {path: file_checksum(self.cache, path, self.setting) for path in self.weights.files}

    @property
    def weight_checksums(self) -> list[str]:
        """The checksums of the weights without the configs, by which a model card identifies them."""
        return [
            checksum
            for path, checksum in self.checksums.items()
            if path.suffix not in (".json", ".yaml")
        ]

    @property
    def cpu_only(self) -> bool:
        """Whether the network always runs in int8, and so never on a GPU."""
        return self.precision == "int8"

    @property
    def int8_on_cpu(self) -> bool:
        """Whether the network runs in int8 when it is on a CPU."""
        return self.precision in ("int8", "auto")

    def _key_settings(self) -> dict[str, Any]:
        prefix = table_setting(self.setting).partition(".")[0]
        return {f"{prefix}.{name}": value for name, value in self.config.keyed().items()}

    def key(self) -> SourceKey:
        """Key the network by its config, its code and its files' content, but not their paths."""
        inputs = {table_setting(self.setting): digest(self.name, list(self.checksums.values()))}
        is_other_detector = self.setting == "detect.boxes" and (
            self.weights.model_type not in ("", "detr")
        )
        if is_other_detector and self.precision in HALF_PRECISIONS:
            inputs["half"] = str(version_of("half"))
        if self.int8_on_cpu:
            inputs["int8"] = str(version_of("int8"))
        return SourceKey(self._key_settings(), inputs, self.name, notes={"source": self.value})

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        return [images.pixel_fingerprints]

    def files(self, subset: Subset) -> dict[Path, str]:
        return self.checksums

    def not_downloaded(self) -> str:
        return self.weights.absent

    def check(self) -> None:
        if self.weights.absent:
            raise NotDownloadedError(self.weights.absent)
        for package in self.weights.packages:
            require(package)
        if self.cpu_only:
            require("openvino")

    def category_names(self, splits: Sequence[str]) -> list[str] | None:
        return list(self.config.objects or self.weights.categories) or None

    def _load(self, device: str) -> T:
        location = self.weights.location
        try:
            implementation = resolve_name(f"{PACKAGE}.{self.type.implementation}")
            network: T = implementation(*location, self.config, device)
        except HoipipeError:
            raise
        except Exception as error:  # each library has error types of its own
            name = " with ".join(location) or f"{self.setting}={self.value}"
            raise HoipipeError(f"{name}: cannot be loaded: {error}") from error
        return network

    def open(self, device: str) -> T:
        """Return the network, which a process loads once for as long as its files stay the same."""
        device = prepare_process("cpu" if self.cpu_only else device)
        versions = tuple(map(file_version, self.weights.files))
        identity = self.type, repr(self._key_settings()), self.weights, versions, device
        return loaded_once(identity, partial(self._load, device))


@dataclass(frozen=True, eq=False)
class PluginSpec(NetworkSpec[Any]):
    """The spec of a plug-in network. The plug-in's settings take the place of the `NetworkConfig`."""

    plugin: ConfiguredPlugin

    cpu_only = False
    int8_on_cpu = False

    @property
    def type(self) -> NetworkType:
        code = self.plugin.code
        return NetworkType(code.import_path, key=f"{code.name} {code.digest}")

    @cached_property
    def weights(self) -> Weights:
        """The files that the plug-in's settings name, and the categories and stride that it declares."""
        return Weights(
            files=tuple(self.plugin.files()),
            categories=tuple(getattr(self.plugin.definition, "categories", ())),
            stride=getattr(self.plugin.definition, "stride", None),
        )

    @property
    def config(self) -> NetworkConfig:
        return NetworkConfig()

    @cached_property
    def checksums(self) -> dict[Path, str]:
        return plugin_checksums(self.cache, self.plugin)

    @property
    def weight_checksums(self) -> list[str]:
        """The class's name and hashes of its settings and files. A card records its code separately."""
        files = self.plugin.files().values()
        values = [value for name, value in self.plugin.pick().items() if name not in files]
        return [self.plugin.code.name, digest(values), *self.checksums.values()]

    def _key_settings(self) -> dict[str, Any]:
        return self.plugin.pick()

    def _load(self, device: str) -> CheckedNetwork:
        return CheckedNetwork(self.plugin.instance(self.plugin.settings, device), device)


def plugin_checksums(cache: Path | None, plugin: ConfiguredPlugin) -> dict[Path, str]:
    """Return the checksum of each file that a plug-in's settings name."""
    return {path: file_checksum(cache, path, setting) for path, setting in plugin.files().items()}


def plugin_key(cache: Path | None, plugin: ConfiguredPlugin) -> str:
    """Return a hash of a plug-in's code, and of the files that its settings name."""
    checksums = list(plugin_checksums(cache, plugin).values())
    return digest(plugin.code.name, plugin.code.digest, checksums)

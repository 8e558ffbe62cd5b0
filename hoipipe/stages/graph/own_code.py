"""What stands for a user's own class in keys, and in a model's card."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from hoipipe.cache.keys import digest
from hoipipe.cache.memo import file_checksum
from hoipipe.settings.own_parts import OwnPart


def own_checksums(cache: Path, part: OwnPart) -> dict[Path, str]:
    """The files that its settings name, with their checksums."""
    return {path: file_checksum(cache, path, setting) for path, setting in part.files().items()}


def own_key(cache: Path, part: OwnPart) -> str:
    """A hash of its code and of those files."""
    return digest(part.plugin.name, part.plugin.digest, list(own_checksums(cache, part).values()))


class OwnCode(BaseModel):
    """A user's class as a model's file records it: enough to know it again, and never to import it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    import_path: str  # `package.module:Class`
    prefix: str  # of its settings
    digests: list[str]  # of its code, with the files that this names
    earlier_digests: list[str] = Field([], exclude=True)  # by which a model of 0.2.0 would know it
    files: list[str]  # the checksums of those that its settings name

    @classmethod
    def of(cls, cache: Path, part: OwnPart) -> "OwnCode":
        """The record of a run's part."""
        return cls(
            import_path=part.plugin.import_path,
            prefix=part.prefix,
            digests=part.plugin.digests,
            earlier_digests=part.plugin.earlier_digests,
            files=list(own_checksums(cache, part).values()),
        )

    @property
    def name(self) -> str:
        """The class's."""
        return self.import_path.rpartition(":")[2]

    def is_same_as(self, other: "OwnCode") -> bool:
        """Whether a run's `other` is this recorded class, with the same code and files."""
        same_code = not set(self.digests).isdisjoint([*other.digests, *other.earlier_digests])
        return same_code and (self.name, self.files) == (other.name, other.files)

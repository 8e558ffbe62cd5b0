"""JSON files that state their format and carry their own checksum."""

import json
from pathlib import Path
from typing import Any

from hoipipe.cache.keys import digest
from hoipipe.data.files import write_whole
from hoipipe.errors import HoipipeError

FORMAT = 1  # of every file that does not state its own
NEWEST_FORMAT = 2  # sparse scores; every other layout is still that of format 1


def refuse_newer(path: Path, version: Any) -> None:
    """Raise if a file states a format version that only a later hoipipe can read."""
    if isinstance(version, int) and version > NEWEST_FORMAT:
        raise HoipipeError(
            f"{path}: has format version {version}, and this hoipipe reads up to {NEWEST_FORMAT}. "
            "Upgrade hoipipe to use it."
        )


def write_checked_json(path: Path, content: dict[str, Any]) -> None:
    """Write a JSON object, whole or not at all, with its format and its checksum, as `seal`."""
    # The checksum is of the content as a reader will see it, after a round trip through JSON.
    content = json.loads(json.dumps({"format": FORMAT, **content}))
    write_whole(path, json.dumps({**content, "seal": digest(content)}))


def read_checked_json(path: Path) -> dict[str, Any] | None:
    """What `write_checked_json` wrote, or None if the file is missing, damaged or not ours."""
    try:
        content = json.loads(path.read_bytes())
        seal = content.pop("seal")
    except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, AttributeError, TypeError):
        return None
    refuse_newer(path, content.get("format"))
    return dict(content) if seal == digest(content) else None

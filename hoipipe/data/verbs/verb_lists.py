"""Parsing the verbs that a user asks for, and the posture (sitting, standing, lying) of a verb."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hoipipe.data.benchmarks import hico_vocabulary, vcoco_vocabulary
from hoipipe.data.vocabulary import Vocabulary, common_name, join_objects, normalise_name
from hoipipe.errors import HoipipeError, reading

Verbs = str | os.PathLike[str] | Iterable[str]
BENCHMARKS = {"vcoco": vcoco_vocabulary, "hicodet": hico_vocabulary}
NO_OBJECT = "none"  # as in `dance:none`
MOST_VERBS = 5000
MOST_CHARACTERS = 200  # of an entry
MOST_BYTES = 10 * 2**20  # of a file
FORMS = "An entry is a verb, such as `wash`, or a verb and an object, such as `feed:horse`."
SEPARATOR = re.compile("[,;\r\n\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]")
COMMENT = re.compile(r"(?:^|(?<=[\s,;]))#.*")
SITTING, STANDING, LYING = "sitting", "standing", "lying"
# By a verb's first word, so "sit on" and "stand under" count too.
POSTURES_BY_WORD = {
    "sit": SITTING,
    "sitting": SITTING,
    "stand": STANDING,
    "standing": STANDING,
    "lie": LYING,
    "lying": LYING,
}
# Only as V-COCO's actions: with a user's object, these verbs mean laying a table or running a horse.
POSTURES_BY_ACTION = {
    ("lay", "agent"): LYING,
    ("lay", "instr"): LYING,
    ("walk", "agent"): STANDING,
    ("run", "agent"): STANDING,
}
log = logging.getLogger(__name__)


def _file_lines(path: Path) -> list[tuple[str, str]]:
    with reading(path, "a text file in UTF-8, with a verb a line"):
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise HoipipeError(f"{path}: a list of verbs may have {MOST_BYTES >> 20} MB at most")
        lines = content.decode("utf-8-sig").splitlines()
    return [(f"{path}, line {number}", line) for number, line in enumerate(lines, 1)]


def _is_path(text: str) -> bool:
    """Return whether text looks like a path, by its suffix or folder. `hold,turn on/off` is a list."""
    if text.startswith(("/", "./", "../", "~/")) or re.search(r"\.[A-Za-z]\w*$", text):
        return True
    return "/" in text and (os.path.isfile(text) or not SEPARATOR.search(text))


def _entries(verbs: Verbs) -> list[tuple[str, str]]:
    """Return (location for a message, entry) for each entry, skipping blanks and comments."""
    if isinstance(verbs, os.PathLike) or (isinstance(verbs, str) and _is_path(verbs)):
        origin = os.path.expanduser(verbs)
        lines = _file_lines(Path(origin))
    else:
        origin = "verbs"
        is_one = isinstance(verbs, str) or not isinstance(verbs, Iterable)
        listed: list[Any] = [verbs] if is_one else list(verbs)
        if not all(isinstance(item, str) for item in listed):
            raise HoipipeError(f"verbs must be text, a path or a list of texts, not {verbs!r:.80}")
        if isinstance(verbs, str) and os.path.isfile(verbs):
            log.warning(
                "%r is taken as a verb. For the file of that name, write ./%s", verbs, verbs
            )
        lines = [(origin, item) for item in listed]
    entries = [
        (location, entry.strip())
        for location, line in lines
        for entry in SEPARATOR.split(COMMENT.sub("", line))
        if entry.strip()
    ]
    if not entries:
        raise HoipipeError(f"{origin}: the list is empty. {FORMS}")
    return entries


def _parse(location: str, entry: str) -> tuple[str, str]:
    """Return an entry's verb, and its object's normalised name or the empty string."""
    if len(entry) > MOST_CHARACTERS:
        raise HoipipeError(
            f"{location}: {entry[:40]!r}... has {len(entry):,} characters; the limit is {MOST_CHARACTERS}"
        )
    if not " ".join(entry.split()).isprintable():
        raise HoipipeError(f"{location}: {entry!r} has a character that is not text")
    if entry.lower() in BENCHMARKS:
        raise HoipipeError(f"{location}: {entry!r} stands for a whole list, so give it alone")
    parts = [part.strip() for part in entry.split(":")]
    if len(parts) > 2 or not all(map(normalise_name, parts)):
        raise HoipipeError(f"{location}: {entry!r} is no entry. {FORMS}")
    verb, *named = parts
    return verb, normalise_name("".join(named))


def read_verbs(verbs: Verbs, objects: Sequence[str]) -> Vocabulary:
    """Build a vocabulary from a benchmark's name, a file of entries, or entries separated by commas.

    `objects` are those that the model knows. A verb alone goes with each of them, and with no object.
    An object that is not among them is added. Of several spellings of one verb, the first is kept.
    """
    if isinstance(verbs, str) and verbs.strip().lower() in BENCHMARKS:
        return BENCHMARKS[verbs.strip().lower()]()
    pairs = [_parse(*entry) for entry in _entries(verbs)]
    spellings: dict[str, str] = {}
    for verb, _ in pairs:
        spellings.setdefault(normalise_name(verb), verb)
    named = list(dict.fromkeys(name for _, name in pairs if name not in ("", NO_OBJECT)))
    rows = join_objects(named, objects)
    added = dict.fromkeys(
        common_name(name) for name, row in zip(named, rows, strict=True) if row < 0
    )
    if len(spellings) + len(added) > MOST_VERBS:
        raise HoipipeError(
            f"verbs: the list has {len(spellings) + len(added):,} verbs and new objects; "
            f"the limit is {MOST_VERBS:,}"
        )
    names = (*objects, *added)
    categories = dict(zip(named, join_objects(named, names).tolist(), strict=True))
    categories[NO_OBJECT] = -1
    actions = {key: number for number, key in enumerate(spellings)}
    combinations = {
        (actions[key], category)
        for key, name in {(normalise_name(verb), name) for verb, name in pairs}
        for category in ([categories[name]] if name else range(-1, len(names)))
    }
    return Vocabulary(
        actions=tuple((verb, "obj") for verb in spellings.values()),
        objects=names,
        combinations=tuple(sorted(combinations)),
        by_object=False,
    )


def posture_of(verb: str, role: str) -> str:
    """Return the posture that an action puts a person in, or the empty string for none."""
    name = normalise_name(verb)
    return POSTURES_BY_ACTION.get((name, role), POSTURES_BY_WORD.get(name.partition(" ")[0], ""))

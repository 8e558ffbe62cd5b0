"""The phrases by which a text model is told of actions and objects.

`wordings.json` is model-written. Its `wordings` say in plain English what a benchmark's terse name
means, and its `rewordings` are other words for the same action, which training mixes in.
"""

import json
import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any

from hoipipe.data.vocabulary import Vocabulary, normalise_name

SHORT_SYLLABLE = re.compile(r"(?:qu|[^aeiou])*[aeiou][^aeiouwxy]")  # doubles its end: sit, sitting


@cache
def _tables() -> Any:
    return json.loads(Path(__file__).with_name("wordings.json").read_bytes())


def wording_of(verb: str, role: str) -> str:
    """An action in plain words: `sit on` for V-COCO's `sit-instr`, and `cut with` for `cut-instr`."""
    name = unicodedata.normalize("NFC", normalise_name(verb))
    plain = f"{name} with" if role == "instr" else name
    return str(_tables()["wordings"].get(f"{name}-{role}", plain))


def wordings_of(vocabulary: Vocabulary) -> list[list[str]]:
    """Per action, its own wording and then its rewordings. None of those is another action's own."""
    own = [wording_of(*action) for action in vocabulary.actions]
    taken = {wording for wording, agent in zip(own, vocabulary.agent, strict=True) if not agent}
    rewordings = _tables()["rewordings"]
    return [
        [wording, *(other for other in rewordings.get(wording, []) if other not in taken)]
        for wording in own
    ]


def _participle(word: str) -> str:
    """An English verb's -ing form. A word that has it already, or is not plain English, stays."""
    if not (word.isascii() and word.isalpha()) or re.search(r"[aeiouy].*ing$", word):
        return word
    if word.endswith("ie"):
        return f"{word[:-2]}ying"
    if word.endswith("e") and word not in ("be", "eye", "dye") and not word.endswith(("ee", "oe")):
        return f"{word[:-1]}ing"
    if SHORT_SYLLABLE.fullmatch(word):
        return f"{word}{word[-1]}ing"
    return f"{word}ing"


def action_phrase(wording: str, object_name: str = "") -> str:
    """A caption of someone who does this, to the named object if there is one."""
    verb, *rest = wording.split()
    if object_name:
        rest += ["a", normalise_name(object_name)]
    return " ".join(["a photo of a person", _participle(verb), *rest])


def object_phrase(name: str) -> str:
    """A caption of an object."""
    return f"a photo of a {normalise_name(name)}"

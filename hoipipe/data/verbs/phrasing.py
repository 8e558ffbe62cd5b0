"""The text prompts that describe actions and objects to a text encoder.

`wordings.json` is model-written. Its `wordings` say in plain English what a benchmark's terse name
means, and its `rewordings` are other words for the same action, which training mixes in. Its
`grammar` lists the words whose spelling does not show their -ing form or their article.
"""

import json
import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any

from hoipipe.data.vocabulary import Vocabulary, normalise_name

PREFIX = "(?:un|re|de|dis|mis|out|over|under|up)"
ONSET = "(?:s?qu|[cstw]h|wr|kn|s?[bcfgp][lr]|s?[dt]r|s?[^aeiou])"  # what a syllable can start with
SHORT_ENDING = "[aeiou][^aeiouwxy]"
# One short syllable doubles its last letter, and goes on doing so after a prefix: sitting, unzipping.
SHORT_SYLLABLE = re.compile(f"(?:y?(?:qu|[^aeiouy])*|{PREFIX}{ONSET}){SHORT_ENDING}")
VOWEL_SOUND = re.compile(r"(?!eu|ewe|one\b|uni(?![dmn])|u[bfkrst][aeiou]|usb|uv\b)[aeiou]")
SILENT_OR_SPELLED = re.compile(r"hour|heir|hono|honest|[fhlmnrsx]\b|(?:suv|lcd|led|mp3|rv)\b")


@cache
def _tables() -> Any:
    return json.loads(Path(__file__).with_name("wordings.json").read_bytes())


def wording_of(verb: str, role: str) -> str:
    """Return an action in plain words: `sit on` for V-COCO's `sit-instr`, `cut with` for `cut-instr`."""
    name = unicodedata.normalize("NFC", normalise_name(verb))
    plain = f"{name} with" if role == "instr" else name
    return str(_tables()["wordings"].get(f"{name}-{role}", plain))


def wordings_of(vocabulary: Vocabulary) -> list[list[str]]:
    """Return each action's wording, then its rewordings, except any that is another's wording."""
    wordings = [wording_of(*action) for action in vocabulary.actions]
    taken = {
        wording for wording, agent in zip(wordings, vocabulary.agent, strict=True) if not agent
    }
    rewordings = _tables()["rewordings"]
    return [
        [wording, *(other for other in rewordings.get(wording, []) if other not in taken)]
        for wording in wordings
    ]


def _participle(word: str) -> str:
    """Return a verb's -ing form. A word that has it already, or is not plain English, is kept."""
    grammar = _tables()["grammar"]
    if word in grammar["participles"]:
        return str(grammar["participles"][word])
    if not (word.isascii() and word.isalpha()) or re.search(r"[aeiouy].*ing$", word):
        return word
    if re.fullmatch(f"{PREFIX}?[^aeiou]ie", word):
        return f"{word[:-2]}ying"
    if re.search("[^eio]e$", word):
        return f"{word[:-1]}ing"
    if re.search("[ai]c$", word):
        return f"{word}king"
    stem = re.sub(f"^{PREFIX}", "", word)
    if SHORT_SYLLABLE.fullmatch(word) or {word, stem} & set(grammar["doubling"]):
        return f"{word}{word[-1]}ing"
    return f"{word}ing"


def _with_article(name: str) -> str:
    """Add an indefinite article where a name takes one: a horse, an apple, skis, broccoli."""
    name = normalise_name(name)
    grammar = _tables()["grammar"]
    noun = name.partition(" of ")[0].rpartition(" ")[2]
    is_plural = re.search("[^su]s$", noun) and noun not in grammar["singular"]
    if is_plural or noun in grammar["no_article"] or name.startswith(("a ", "an ", "the ")):
        return name
    if VOWEL_SOUND.match(name) or SILENT_OR_SPELLED.match(name):
        return f"an {name}"
    return f"a {name}"


def action_phrase(wording: str, object_name: str = "") -> str:
    """Return the prompt for an action, such as "a photo of a person riding a horse"."""
    verb, *rest = wording.split()
    if object_name:
        rest.append(_with_article(object_name))
    return " ".join(["a photo of a person", _participle(verb), *rest])


def object_phrase(name: str) -> str:
    """Return the prompt for an object, such as "a photo of a horse"."""
    return f"a photo of {_with_article(name)}"

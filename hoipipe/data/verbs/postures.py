"""Verbs that exclude each other: nobody sits and stands at once."""

from hoipipe.data.vocabulary import normalise_name

SITTING, STANDING, LYING = "sitting", "standing", "lying"
# By a verb's first word, so "sit on" and "stand under" count too.
POSTURES = {
    "sit": SITTING,
    "sitting": SITTING,
    "stand": STANDING,
    "standing": STANDING,
    "lie": LYING,
    "lying": LYING,
}
# V-COCO's. With an object in the user's words they mean other things: laying a table, running a horse.
BY_ACTION = {
    ("lay", "agent"): LYING,
    ("lay", "instr"): LYING,
    ("walk", "agent"): STANDING,
    ("run", "agent"): STANDING,
}


def posture_of(verb: str, role: str) -> str:
    """The posture that an action puts a person in, or the empty string for none."""
    name = normalise_name(verb)
    return BY_ACTION.get((name, role), POSTURES.get(name.partition(" ")[0], ""))

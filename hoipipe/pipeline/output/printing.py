"""Results as text for a terminal, and the words that explain them to a reader who knows no benchmark."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hoipipe.errors import counted, listing
from hoipipe.metrics.protocols.protocol import PAIR_HEADLINE, ROLE_HEADLINE

if TYPE_CHECKING:
    from hoipipe.data.vocabulary import Vocabulary
    from hoipipe.pipeline.output.results import Result

MAP = (
    "mAP is the mean of the classes' AP (average precision): 100 if all that is labelled is found, "
    "and ranked above every wrong prediction."
)
RECALL = "Recall is the share of a class's labels that are found, at any score."
RARE = "Rare classes have under 10 labels to train on."
# Each sentence is shown if its key occurs in the name of one of the means.
SCORE_TERMS = {
    "agent": "An agent score judges the person and the action, and a role score the object too.",
    "role_s1": "Where an action's label has no object, scenario 1 wants none, and scenario 2 takes any.",
    "default_full": "Default scores each class on every image, and Full is the mean of all classes.",
    "known_object": "Known Object scores a class only on the images that show its object.",
    "rare": RARE,
    "unseen": "Unseen classes were kept out of training.",
}
ROLES = "A class is a verb with a role: in cut-obj a cake is cut, and in cut-instr a knife is used."
UNLEAKED = "COCO val2017 holds the only test images that COCO detectors have not trained on."
ERROR_MEANINGS = {
    "duplicate": "right, but a better prediction had found that label",
    "wrong person box": "the object is real, but the person's box fits nobody",
    "wrong object box": "the person is real, but the object's box fits nothing",
    "both boxes wrong": "neither box fits a labelled one",
    "mis-grouped": "both are real, but do not interact with each other",
    "wrong verb": "the boxes fit a label, but the action does not",
    "missed": "a label that was not found, though its boxes were",
    "never proposed": "a label whose person or object was not detected",
}
GAIN = (
    "A gain is the mAP that mending every such error would add. Wrong predictions are counted only "
    "if they rank above a right one of their class, as no other lowers the score."
)
EXCHANGE = (
    "D1 is the distance between the features of two pairs with one verb. D2 is that distance after "
    "one has taken the other's person or object, and should be less."
)
LINE_WIDTH = 100
TITLES = {
    "agent": "agent",
    "role_s1": "role, scenario 1",
    "role_s2": "role, scenario 2",
    "default": "Default",
    "known_object": "Known Object",
    "full": "Full",
    "rare": "Rare",
    "non_rare": "Non-rare",
    "unseen": "Unseen",
    "seen": "Seen",
}


def unleaked_scores(result: dict[str, Any]) -> dict[str, Any] | None:
    """Return an evaluation's scores on its images in COCO val2017, or None if that is none or all."""
    unleaked: dict[str, Any] | None = result.get("unleaked")
    return unleaked if unleaked and unleaked["images"] < result["images"] else None


def explained_scores(result: dict[str, Any]) -> list[str]:
    """Return a sentence that explains each term in an evaluation's table."""
    keys = " ".join(result["summary"])
    sentences = [MAP, RECALL, *(words for term, words in SCORE_TERMS.items() if term in keys)]
    if unleaked_scores(result):
        sentences.append(UNLEAKED)
    return sentences


def printable(text: str) -> str:
    """Escape unprintable characters, so that the text cannot move the cursor or break a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def cell(value: Any) -> str:
    """Format a table's value: floats to two decimals, integers with commas, and None as nothing."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return str(value)


def align_columns(rows: Sequence[Sequence[Any]], left: int = 1) -> str:
    """Format rows as a table, with the first `left` columns aligned left and the others right."""
    cells = [[printable(cell(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [
            text.ljust(width) if column < left else text.rjust(width)
            for column, (text, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def title(key: str, classes: int | None = None) -> str:
    """Return the title for a key of `per_class`, or for one of `summary` with its number of classes."""
    name = key.removeprefix("unofficial_")
    mode = next(mode for mode in TITLES if name.startswith(mode))
    group = name.removeprefix(mode).removeprefix("_")
    words = ["unofficial"] if name != key else []
    words.append(TITLES[mode])
    if group.isdigit():  # V-COCO's keys count the classes that a whole split has
        words.append(counted(int(group) if classes is None else classes, "class"))
        if group == "24":
            words[-1] += " without 'point'"
        return ", ".join(words)
    if group:
        words.append(TITLES[group])
    if classes is not None:
        words.append(counted(classes, "class"))
    return ", ".join(words)


def remarks(result: dict[str, Any]) -> list[str]:
    """Return the lines below an evaluation's table: the file's format, classes left out, and notes."""
    lines = []
    if "format" in result:
        lines.append(f"The predictions are read as {result['format']}.")
    if left_out := result.get("left_out"):
        names = listing(left_out, limit=51)
        lines.append(
            f"The means leave out {counted(len(left_out), 'class')} with no label here: {names}."
        )
    lines.extend(result["notes"])
    return lines


def summary_rows(result: dict[str, Any]) -> list[list[Any]]:
    """Return the rows of an evaluation's mAPs and mean recalls, header first."""
    unleaked = unleaked_scores(result)
    header = ["", "mAP", "mean recall"]
    if unleaked:
        header += [f"mAP on the {unleaked['images']:,} in COCO val2017", "its classes"]
    rows: list[list[Any]] = [header]
    for key, mean_ap in result["summary"].items():
        row = [title(key, result["classes"][key]), mean_ap, result["mean_recall"][key]]
        if unleaked:
            row += [unleaked["summary"].get(key), unleaked["classes"].get(key)]
        rows.append(row)
    return rows


def _paragraph(sentences: Sequence[str]) -> str:
    return textwrap.fill(" ".join(sentences), LINE_WIDTH)


def _headline(score: float, key: str, classes: int) -> str:
    return f"Score: {score:.2f} mAP out of 100 ({title(key, classes)})"


def format_scores(result: dict[str, Any], per_class: bool = False) -> str:
    """Format an evaluation: its headline, means and remarks, and with `per_class` each class's AP."""
    heading = [
        _headline(score, key, result["classes"][key])
        for key, score in result["summary"].items()
        if key.endswith((PAIR_HEADLINE, ROLE_HEADLINE))
    ]
    heading.append(
        f"{result['split']}: {result['images']:,} images, {result['predictions']:,} predictions; "
        f"boxes: {result['boxes']}"
    )
    blocks = [
        "\n".join(map(printable, heading)),
        align_columns(summary_rows(result)),
        "\n".join(map(printable, remarks(result))),
        _paragraph(explained_scores(result)),
    ]
    if per_class:
        for mode, ap_by_class in result["per_class"].items():
            rows = [(name, ap, result["recall"][mode][name]) for name, ap in ap_by_class.items()]
            blocks.append(align_columns([(title(mode), "AP", "recall"), *rows]))
    return "\n\n".join(block for block in blocks if block)


def exchange_rows(distances: dict[str, dict[str, float]]) -> list[tuple[Any, ...]]:
    """Return the rows of IDN's distances D1 and D2 for each verb, header first."""
    rows = [(verb, entry["pairs"], entry["d1"], entry["d2"]) for verb, entry in distances.items()]
    return [("verb", "pairs", "D1", "D2"), *rows]


def format_exchange(distances: dict[str, dict[str, float]]) -> str:
    """Format IDN's distances, with the number of verbs for which exchanging brings pairs closer."""
    closer = sum(entry["d1"] > entry["d2"] for entry in distances.values())
    verdict = f"D1 > D2 for {closer} of {len(distances)} verbs (L2 norm, training pairs)"
    return f"{align_columns(exchange_rows(distances))}\n{verdict}\n{_paragraph([EXCHANGE])}"


def error_rows(diagnosis: dict[str, Any]) -> list[tuple[Any, ...]]:
    """Return the rows of the kinds of error, costliest first, below a header."""
    errors = sorted(diagnosis["errors"], key=lambda row: -(row["gain"] or 0))
    rows = [
        (row["kind"], ERROR_MEANINGS[row["kind"]], row["gain"], row["affecting"]) for row in errors
    ]
    return [("error", "meaning", "gain", "count"), *rows]


def crowd_rows(diagnosis: dict[str, Any]) -> list[tuple[Any, ...]]:
    """Return the rows of mAP by the number of people in the image, header first."""
    rows = [tuple(row.values()) for row in diagnosis["by_people"] if row["images"]]
    return [("people", "images", "classes", "mAP"), *rows]


def format_diagnosis(diagnosis: dict[str, Any]) -> str:
    """Format a diagnosis: the headline, the errors, and mAP by the number of people."""
    score = diagnosis["score"]
    blocks = [
        "" if score is None else _headline(score, diagnosis["measure"], diagnosis["classes"]),
        align_columns(error_rows(diagnosis), left=2),
        _paragraph([GAIN]),
        align_columns(crowd_rows(diagnosis)),
        "\n".join(map(printable, remarks(diagnosis))),
    ]
    return "\n\n".join(block for block in blocks if block)


def format_verbs(vocabulary: "Vocabulary", admitted: Any) -> str:
    """Format a line per action, with the objects that `admitted` (objects + 1, actions) marks for it."""
    rows = [("verb", "role", "objects")]
    for (verb, role), scored in zip(vocabulary.actions, admitted.T, strict=True):
        names = [name for name, has in zip(vocabulary.objects, scored, strict=False) if has]
        if scored.any():
            rows.append((verb, role, "any" if scored[:-1].all() else ", ".join(names) or "-"))
    return align_columns(rows, left=3)


def format_result(result: "Result") -> str:
    """Format an image's name and, person by person, a line for each verb with its objects and score."""
    actions = defaultdict(list)
    for triplet in sorted(result.shown, key=lambda triplet: triplet.person):
        actions[triplet.person, triplet.verb].append(triplet)
    rows = []
    for (number, verb), triplets in actions.items():
        objects = ", ".join(dict.fromkeys(triplet.object or "-" for triplet in triplets))
        rows.append(("", f"person {number}", verb, objects, triplets[0].score))
    place = "" if result.time is None else f" at {result.time:.2f} s (frame {result.frame})"
    return f"{printable(result.name)}{place}\n{align_columns(rows, 4) or '  nothing found'}"

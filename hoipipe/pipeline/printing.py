"""Results as text for a terminal."""

from collections.abc import Sequence
from typing import Any

from hoipipe.errors import counted, listing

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


def printable(text: str) -> str:
    """Users' text cannot move the cursor or break a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def align_columns(rows: Sequence[Sequence[Any]], left: int = 1) -> str:
    """Align the first `left` columns to the left, and the others to the right."""
    cells = [[printable(cell(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(width) if place < left else text.rjust(width)
            for place, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def title(key: str, classes: int | None = None) -> str:
    """The words for a key of `per_class`, or for one of `summary` with its number of classes."""
    name = key.removeprefix("unofficial_")
    mode = next(mode for mode in TITLES if name.startswith(mode))
    group = name.removeprefix(mode).removeprefix("_")
    words = ["unofficial"] if name != key else []
    words.append(TITLES[mode])
    if group.isdigit():  # V-COCO's keys count the classes that a whole split has
        words.append(counted(int(group) if classes is None else classes, "class"))
        return ", ".join(words) + (" (no point)" if group == "24" else "")
    if group:
        words.append(TITLES[group])
    if classes is not None:
        words.append(counted(classes, "class"))
    return ", ".join(words)


def remarks(result: dict[str, Any]) -> list[str]:
    absent = result["left_out"]
    named = [
        f"{len(absent)} classes have no ground truth, and are in no mean: {listing(absent, 51)}."
    ]
    return named * bool(absent) + list(result["notes"])


def summary_rows(result: dict[str, Any]) -> list[list[Any]]:
    rows: list[list[Any]] = [["", "mAP", "mean recall"]]
    rows += [
        [title(key, result["classes"][key]), value, result["mean_recall"][key]]
        for key, value in result["summary"].items()
    ]
    if unleaked := result.get("unleaked"):
        rows[0] += [f"mAP on the {unleaked['images']:,} in COCO val2017", "its classes"]
        for row, key in zip(rows[1:], result["summary"], strict=True):
            row += [unleaked["summary"].get(key), unleaked["classes"].get(key)]
    return rows


def format_scores(result: dict[str, Any], per_class: bool = False) -> str:
    blocks = []
    for mode, scores in result["per_class"].items() if per_class else ():
        rows = [(name, value, result["recall"][mode][name]) for name, value in scores.items()]
        blocks.append(align_columns([(title(mode), "AP", "recall"), *rows]))
    heading = "{split}: {images:,} images, {predictions:,} predictions; boxes: {boxes}".format(
        **result
    )
    blocks += [
        printable(heading),
        align_columns(summary_rows(result)),
        "\n".join(map(printable, remarks(result))),
    ]
    return "\n\n".join(filter(None, blocks))


def exchange_rows(distances: dict[str, dict[str, float]]) -> list[tuple[Any, ...]]:
    rows = [(verb, found["pairs"], found["d1"], found["d2"]) for verb, found in distances.items()]
    return [("verb", "pairs", "D1", "D2"), *rows]


def format_exchange(distances: dict[str, dict[str, float]]) -> str:
    closer = sum(found["d1"] > found["d2"] for found in distances.values())
    verdict = f"D1 > D2 for {closer} of {len(distances)} verbs (L2 norm, training pairs)"
    return f"{align_columns(exchange_rows(distances))}\n{verdict}"


def diagnosis_rows(found: dict[str, Any]) -> list[list[tuple[Any, ...]]]:
    """Two tables: the kinds of error, and the score by the number of people."""
    return [
        [("error", "count", "gain"), *(tuple(row.values()) for row in found["errors"])],
        [
            ("people", "images", "classes", "mAP"),
            *(tuple(row.values()) for row in found["by_people"]),
        ],
    ]

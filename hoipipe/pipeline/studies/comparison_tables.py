"""A comparison's table as text, Markdown, CSV and LaTeX. Names stay text in each."""

import csv
import io
import json
import re
from typing import Any

from hoipipe.data.formats.spreadsheet import as_text
from hoipipe.errors import counted
from hoipipe.pipeline.printing import align_columns, cell, printable, title

FIELDS = ("mean", "spread", "difference", "low", "high")
LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}


def cells(result: dict[str, Any]) -> list[list[str]]:
    """A comparison's table as text: a row of headings, and a row per variant."""
    measure = f"mAP, {counted(result['classes'], 'class')}" if "classes" in result else "mAP"
    rows = [["variant", "runs", measure, "std", "difference", "95% interval"]]
    for row in result["rows"]:
        difference = interval = ""
        if row["name"] == result["baseline"]:
            difference = "baseline"
        if "difference" in row:
            difference = f"{row['difference']:+.2f}"
        if "low" in row:
            interval = f"{row['low']:+.2f} to {row['high']:+.2f}"
        scores = map(cell, (len(row["scores"]), row["mean"], row["spread"]))
        rows.append([printable(row["name"]), *scores, difference, interval])
    for name in result.get("failed", ()):
        rows.append([printable(name), "0", "failed", "", "", ""])
    return rows


def as_plain(result: dict[str, Any]) -> str:
    """The table for a terminal, with its heading and notes."""
    heading = f"{title(result['measure'], result.get('classes'))}, on {printable(result['split'])}"
    blocks = [heading, align_columns(cells(result)), *map(printable, result.get("notes", ()))]
    return "\n\n".join(blocks) + "\n"


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_{}\[\]<>|~&$#!])", r"\\\1", text)


def as_markdown(result: dict[str, Any]) -> str:
    """The table and its notes in Markdown."""
    header, *rows = cells(result)
    rows = [[_markdown_text(name), *rest] for name, *rest in rows]
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    notes = "".join(f"\n{_markdown_text(printable(note))}\n" for note in result.get("notes", ()))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + notes


def as_csv(result: dict[str, Any]) -> str:
    """The table's numbers in full, for a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    shared = {name: result[name] for name in ("classes",) if name in result}
    writer.writerow(["variant", "runs", *FIELDS, *shared])
    for row in result["rows"]:
        writer.writerow(
            [as_text(row["name"]), len(row["scores"]), *map(row.get, FIELDS), *shared.values()]
        )
    writer.writerows(
        [as_text(name), 0, *[None] * (len(FIELDS) + len(shared))]
        for name in result.get("failed", ())
    )
    return text.getvalue()


def _latex_row(row: list[str]) -> str:
    escaped = ("".join(LATEX.get(character, character) for character in text) for text in row)
    # The braces keep a name that starts with [ or * from being read as part of the line break before it.
    return " & ".join(f"{{{text}}}" for text in escaped) + r" \\"


def as_latex(result: dict[str, Any]) -> str:
    """The table as a LaTeX `tabular`."""
    header, *rows = map(_latex_row, cells(result))
    lines = [
        r"\begin{tabular}{lrrrrr}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def as_json(result: dict[str, Any]) -> str:
    """The whole result."""
    return json.dumps(result, indent=1)


TABLE_FILES = {
    "table.txt": as_plain,
    "table.md": as_markdown,
    "table.csv": as_csv,
    "table.tex": as_latex,
    "table.json": as_json,
}


def render_tables(result: dict[str, Any]) -> dict[str, str]:
    """The table in every format, by its file's name."""
    return {name: render(result) for name, render in TABLE_FILES.items()}

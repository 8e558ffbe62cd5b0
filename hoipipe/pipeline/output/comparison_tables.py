"""A comparison's table as text, Markdown, CSV and LaTeX, with variants' names escaped for each."""

import csv
import io
import json
import re
from typing import Any

from hoipipe.data.formats.tables.spreadsheet import as_text
from hoipipe.errors import counted
from hoipipe.pipeline.output.latex_text import latex_escaped
from hoipipe.pipeline.output.printing import align_columns, cell, printable, title

FIELDS = ("mean", "spread", "difference", "low", "high")


def _with_spread(scores: dict[str, float | None] | None) -> str:
    if not scores:
        return ""
    if scores["spread"] is None:
        return cell(scores["mean"])
    return f"{cell(scores['mean'])} ± {cell(scores['spread'])}"


def _score_columns(result: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the score columns' headings and rows. A result stored by 0.1.0 has only the headline."""
    if "columns" not in result:
        measure = f"mAP, {counted(result['classes'], 'class')}" if "classes" in result else "mAP"
        return [measure, "std"], [
            [cell(row["mean"]), cell(row["spread"])] for row in result["rows"]
        ]
    columns = result["columns"]
    rows = [[_with_spread(row["means"].get(key)) for key in columns] for row in result["rows"]]
    return list(columns.values()), rows


def cells(result: dict[str, Any]) -> list[list[str]]:
    """Return a comparison's table as strings: a row of headings, and a row per variant.

    The difference and its interval are those of the first score.
    """
    headings, scores = _score_columns(result)
    rows = [["variant", "runs", *headings, "difference", "95% interval"]]
    for row, row_scores in zip(result["rows"], scores, strict=True):
        difference = interval = ""
        if row["name"] == result["baseline"]:
            difference = "baseline"
        if "difference" in row:
            difference = f"{row['difference']:+.2f}"
        if "low" in row:
            interval = f"{row['low']:+.2f} to {row['high']:+.2f}"
        runs = cell(len(row["scores"]))
        rows.append([printable(row["name"]), runs, *row_scores, difference, interval])
    for name in result.get("failed", ()):
        rows.append([printable(name), "0", "failed", *[""] * (len(headings) + 1)])
    return rows


def _heading(result: dict[str, Any]) -> str:
    return f"{title(result['measure'], result.get('classes'))}, on {printable(result['split'])}"


def _measure_note(result: dict[str, Any]) -> str:
    return f"The first score, and the difference, are the mAP of: {_heading(result)}."


def as_plain(result: dict[str, Any]) -> str:
    """Format the table for a terminal, with its heading and notes."""
    blocks = [
        _heading(result),
        align_columns(cells(result)),
        *map(printable, result.get("notes", ())),
    ]
    return "\n\n".join(blocks) + "\n"


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_{}\[\]<>|~&$#!])", r"\\\1", text)


def as_markdown(result: dict[str, Any]) -> str:
    """Format the table and its notes as Markdown."""
    header, *rows = cells(result)
    rows = [[_markdown_text(name), *rest] for name, *rest in rows]
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    remarks = [_measure_note(result)] if "columns" in result else []
    remarks += result.get("notes", ())
    notes = "".join(f"\n{_markdown_text(printable(note))}\n" for note in remarks)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + notes


def as_csv(result: dict[str, Any]) -> str:
    """Format the table as CSV, with its numbers unrounded."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    shared = {name: result[name] for name in ("classes",) if name in result}
    keys = dict.fromkeys(key for row in result["rows"] for key in row.get("means", ()))
    means = [(key, field) for key in keys for field in ("mean", "spread")]
    header = ["variant", "runs", *FIELDS, *(f"{key}_{field}" for key, field in means), *shared]
    writer.writerow(header)
    for row in result["rows"]:
        others = [row["means"].get(key, {}).get(field) for key, field in means]
        numbers = [len(row["scores"]), *map(row.get, FIELDS), *others, *shared.values()]
        writer.writerow([as_text(row["name"]), *numbers])
    for name in result.get("failed", ()):
        writer.writerow([as_text(name), 0, *[None] * (len(header) - 2)])
    return text.getvalue()


def _latex_row(row: list[str]) -> str:
    # The braces keep a name that starts with [ or * from being read as part of the line break before it.
    return " & ".join(f"{{{latex_escaped(text)}}}" for text in row) + r" \\"


def as_latex(result: dict[str, Any]) -> str:
    """Format the table as a LaTeX `tabular`, with booktabs' rules unless 0.1.0 stored the result."""
    header, *rows = cells(result)
    rules = [r"\hline"] * 3
    lines = []
    if "columns" in result:
        rules = [r"\toprule", r"\midrule", r"\bottomrule"]
        lines.append(rf"% {_measure_note(result)} It needs \usepackage{{booktabs}}.")
        rows = [[name, *(text.replace("-", "−") for text in numbers)] for name, *numbers in rows]
    top, middle, bottom = rules
    lines += [
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        top,
        _latex_row(header),
        middle,
        *map(_latex_row, rows),
        bottom,
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def as_json(result: dict[str, Any]) -> str:
    """Format the whole result as JSON."""
    return json.dumps(result, indent=1)


TABLE_FILES = {
    "table.txt": as_plain,
    "table.md": as_markdown,
    "table.csv": as_csv,
    "table.tex": as_latex,
    "table.json": as_json,
}


def render_tables(result: dict[str, Any]) -> dict[str, str]:
    """Return the table in every format, by file name."""
    return {name: render(result) for name, render in TABLE_FILES.items()}

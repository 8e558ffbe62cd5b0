"""A comparison's table as text, Markdown, CSV and LaTeX. Names stay text in each."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from hoipipe.data.files import write_whole
from hoipipe.data.spreadsheet import as_text
from hoipipe.pipeline.printing import cell, columns, printable, title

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
    rows = [["variant", "runs", "mAP", "std", "difference", "95% interval"]]
    for row in result["rows"]:
        gain = ["baseline" * (row["name"] == result["baseline"]), ""]
        if "difference" in row:
            gain = [f"{row['difference']:+.2f}", f"{row['low']:+.2f} to {row['high']:+.2f}"]
        rows.append(
            [
                printable(row["name"]),
                cell(len(row["scores"])),
                cell(row["mean"]),
                cell(row["spread"]),
                *gain,
            ]
        )
    return rows + [
        [printable(name), "0", "failed", "", "", ""] for name in result.get("failed", ())
    ]


def as_plain(result: dict[str, Any]) -> str:
    return (
        f"{title(result['measure'])}, on {printable(result['split'])}\n\n{columns(cells(result))}\n"
    )


def as_markdown(result: dict[str, Any]) -> str:
    header, *rows = cells(result)
    rows = [[re.sub(r"([\\`*_{}\[\]<>|~&$#!])", r"\\\1", name), *rest] for name, *rest in rows]
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_csv(result: dict[str, Any]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["variant", "runs", *FIELDS])
    for row in result["rows"]:
        writer.writerow([as_text(row["name"]), len(row["scores"]), *map(row.get, FIELDS)])
    writer.writerows([as_text(name), 0, *[None] * len(FIELDS)] for name in result.get("failed", ()))
    return text.getvalue()


def as_latex(result: dict[str, Any]) -> str:
    # The braces keep a name that starts with [ or * from being read as part of the line break before it.
    header, *rows = (
        " & ".join("{" + "".join(LATEX.get(c, c) for c in text) + "}" for text in row) + r" \\"
        for row in cells(result)
    )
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


def write_tables(result: dict[str, Any], folder: Path) -> None:
    for suffix, render in {
        "txt": as_plain,
        "md": as_markdown,
        "csv": as_csv,
        "tex": as_latex,
    }.items():
        write_whole(folder / f"table.{suffix}", render(result))
    write_whole(folder / "table.json", json.dumps(result, indent=1))

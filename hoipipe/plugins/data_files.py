"""Finding the data files that a user's code reads, such as a `conf.json`, without running the code."""

import ast
import dis
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

# The words by which a statement shows that it writes a file: modes of `open`, and functions.
WRITE_MODE = re.compile(r"[wax][bt]?\+?")
WRITING = re.compile(r"write_\w+|save\w*|to_(csv|json|parquet)|touch|\w*FileHandler|basicConfig")
READING = re.compile(r"open|\w*load\w*|read\w*")
ENDS_STATEMENT = ("STORE_", "POP_TOP", "RETURN_")
SCRIPT_TEST = "__name__ == '__main__'"


@dataclass
class Statement:
    """The string literals, the names read and the names assigned in one statement of user code."""

    strings: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    targets: set[str] = field(default_factory=set)

    @property
    def writes(self) -> bool:
        """Whether the statement writes a file."""
        has_mode = "open" in self.names and any(map(WRITE_MODE.fullmatch, self.strings))
        return has_mode or any(map(WRITING.fullmatch, self.names))

    @property
    def reads(self) -> bool:
        """Whether the statement reads a file, so that its targets hold content and not a path."""
        return any(map(READING.fullmatch, self.names))


def strings_in(value: Any) -> list[str]:
    """Return the strings and paths in a value, searching lists, tuples and dicts' values."""
    if isinstance(value, str | Path):
        return [str(value)]
    if isinstance(value, dict):
        return strings_in(list(value.values()))
    if isinstance(value, tuple | list):
        return [string for item in value for string in strings_in(item)]
    return []


def statements_of(code: CodeType) -> Iterator[Statement]:
    """Yield the statements of compiled code, including those of its nested functions and classes.

    A nested `Settings` class is skipped: the settings' values count, and their defaults do not.
    """
    statement = Statement()
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            if value.co_name != "Settings":
                yield from statements_of(value)
        elif instruction.opname == "LOAD_CONST":
            statement.strings += strings_in(value)
        elif instruction.opname.startswith("STORE_"):
            statement.targets.update(strings_in(value))
        elif instruction.opname.startswith("LOAD_"):
            statement.names.update(strings_in(value))
        if instruction.opname.startswith(ENDS_STATEMENT):
            yield statement
            statement = Statement()


def statements_in_module(content: bytes) -> Iterator[Statement]:
    """Return the statements of a module's source, without its `if __name__ == "__main__"` block."""
    try:
        module = ast.parse(content)
    except (SyntaxError, ValueError):  # importing it will say where
        return iter(())
    module.body = [
        node
        for node in module.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == SCRIPT_TEST)
    ]
    return statements_of(compile(module, "", "exec", dont_inherit=True))


def _input_strings(statements: Sequence[Statement]) -> list[str]:
    """Return the statements' strings, except those that name an output, directly or by a variable."""
    written = {name for statement in statements if statement.writes for name in statement.names}
    return [
        string
        for statement in statements
        if not statement.writes and (statement.reads or written.isdisjoint(statement.targets))
        for string in statement.strings
    ]


def _candidate_paths(
    string: str, folders: Sequence[Path], modules: Sequence[Path]
) -> Iterator[str]:
    """Yield the paths that a string may mean, the likeliest first. It may be only a path's end."""
    yield from (os.path.join(folder, string) for folder in folders)
    if string.startswith("/"):
        yield from (f"{folder}{string}" for folder in folders)
    if string.startswith("."):
        yield from (f"{module.with_suffix('')}{string}" for module in modules)


def named_files(statements: Sequence[Statement], modules: Sequence[Path]) -> list[Path]:
    """Return the existing files that these statements name and do not write.

    Files are looked for beside `modules`, in the working folder, and in any sub-folder that is also
    named. A name must have a suffix, and one other than `.py`.
    """
    strings = list(dict.fromkeys(_input_strings(statements)))
    beside = list(dict.fromkeys(module.parent for module in modules))
    looks_beside = any("__file__" in statement.names for statement in statements)
    folders = [*beside, Path.cwd()] if looks_beside else [Path.cwd(), *beside]
    for string in strings:
        if string.strip("./"):
            folders += [folder / string for folder in folders if os.path.isdir(folder / string)]
        folders = list(dict.fromkeys(folders))
    files = []
    for string in strings:
        if "." in string and not string.endswith(".py"):
            found = filter(os.path.isfile, _candidate_paths(string, folders, modules))
            if path := next(found, None):
                files.append(Path(os.path.abspath(path)))
    return list(dict.fromkeys(files))


def checksums(files: Iterable[Path]) -> tuple[tuple[Path, str], ...]:
    """Return each readable file with its SHA-256."""
    hashed = []
    for path in files:
        with suppress(OSError), path.open("rb") as file:
            hashed.append((path, hashlib.file_digest(file, "sha256").hexdigest()))
    return tuple(hashed)

"""The files that a user's code names, such as a `conf.json` beside it. The code is read, not run."""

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
    """The strings that a statement holds, the names that it uses, and those that it assigns to."""

    strings: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    targets: set[str] = field(default_factory=set)

    @property
    def writes(self) -> bool:
        """Whether it writes a file."""
        has_mode = "open" in self.names and any(map(WRITE_MODE.fullmatch, self.strings))
        return has_mode or any(map(WRITING.fullmatch, self.names))

    @property
    def reads(self) -> bool:
        """Whether it reads one, so that its targets hold content and not a path."""
        return any(map(READING.fullmatch, self.names))


def strings_in(value: Any) -> list[str]:
    """A string or a path, or those in a collection."""
    if isinstance(value, str | Path):
        return [str(value)]
    if isinstance(value, dict):
        return strings_in(list(value.values()))
    if isinstance(value, tuple | list):
        return [string for item in value for string in strings_in(item)]
    return []


def statements_of(code: CodeType) -> Iterator[Statement]:
    """Those of compiled code, and of the functions and classes that it defines.

    A class's `Settings` are left out: what counts is their values, and not their defaults.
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
    """Those of a module's text, without what it does only as a script."""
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
    """Their strings, without those that name an output: directly, or through a variable."""
    written = {name for statement in statements if statement.writes for name in statement.names}
    return [
        string
        for statement in statements
        if not statement.writes and (statement.reads or written.isdisjoint(statement.targets))
        for string in statement.strings
    ]


def _places(string: str, folders: Sequence[Path], modules: Sequence[Path]) -> Iterator[str]:
    """Where a string may point, the likeliest first. It may be a path, or the end of one."""
    yield from (os.path.join(folder, string) for folder in folders)
    if string.startswith("/"):
        yield from (f"{folder}{string}" for folder in folders)
    if string.startswith("."):
        yield from (f"{module.with_suffix('')}{string}" for module in modules)


def named_files(statements: Sequence[Statement], modules: Sequence[Path]) -> list[Path]:
    """The files that these statements name and do not write: beside `modules`, or in the working folder.

    They may lie in a sub-folder that is named too. Only a name with a suffix counts, and no module's.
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
            found = filter(os.path.isfile, _places(string, folders, modules))
            if place := next(found, None):
                files.append(Path(os.path.abspath(place)))
    return list(dict.fromkeys(files))


def checksums(files: Iterable[Path]) -> tuple[tuple[Path, str], ...]:
    """Each file that can be read, with its SHA-256."""
    totals = []
    for path in files:
        with suppress(OSError), path.open("rb") as file:
            totals.append((path, hashlib.file_digest(file, "sha256").hexdigest()))
    return tuple(totals)

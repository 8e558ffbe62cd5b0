"""Plug-ins: a user's class, with a hash of its code and of the data files that the code names."""

import hashlib
import os
import pickle
import re
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hoipipe.errors import HoipipeError, suggest
from hoipipe.plugins.data_files import Statement, checksums, named_files, statements_in_module
from hoipipe.plugins.live_code import CodePickler
from hoipipe.plugins.private_import import PrivateImporter
from hoipipe.plugins.source_files import SourceFile, find_sources, module_at

CLASS_NAME = re.compile(r"(?P<where>.+\.py|\w+(\.\w+)*):(?P<name>\w+)")
FORMS = "FILE.py:Class or package.module:Class"
DIGEST_LENGTH = 20
USER_FILES: set[str] = set()  # the source files of every plug-in that this process has met


def _hash_sources(sources: Mapping[str, SourceFile], module: str) -> str:
    """Hash the content of source files, and the module names of all but `module` itself."""
    digest = hashlib.sha256()
    for name, source in sources.items():
        label = "" if name == module else name
        digest.update(f"{label} {len(source.content)} ".encode() + source.content)
    return digest.hexdigest()[:DIGEST_LENGTH]


@dataclass(frozen=True)
class Plugin(ABC):
    """Base class of plug-ins. A plug-in pickles, and a worker that loads it runs the same code."""

    module: str
    name: str
    code: str  # a hash of the class's code
    data: tuple[tuple[Path, str], ...] = field(default=(), kw_only=True)  # data files' checksums

    @property
    def import_path(self) -> str:
        """The class's name as `package.module:Class`."""
        return f"{self.module}:{self.name}"

    @property
    def digest(self) -> str:
        """A hash of the class's code and of the content of its data files."""
        return self._with_data(self.code)

    def _with_data(self, code: str) -> str:
        content = " ".join([code, *sorted(checksum for _, checksum in self.data)])
        return hashlib.sha256(content.encode()).hexdigest()[:DIGEST_LENGTH] if self.data else code

    @property
    def digests(self) -> list[str]:
        """Every hash by which a model may know this plug-in."""
        return [self.digest]

    @property
    def earlier_digests(self) -> list[str]:
        """The hashes that models of hoipipe 0.2.0 store for this plug-in. They cover less."""
        return [self.code]

    def with_named_files(self, strings: Sequence[str], counted: Collection[Path]) -> Self:
        """Return a copy whose `data` has the files that its code or `strings` name, less `counted`."""
        statements, modules = self._statements()
        files = named_files([*statements, Statement(list(strings))], modules)
        return replace(self, data=checksums(path for path in files if path not in counted))

    def check_files(self) -> None:
        """Raise if a data file has changed since it was hashed."""
        now = dict(checksums(path for path, _ in self.data))
        for path, checksum in self.data:
            if now.get(path) != checksum:
                raise HoipipeError(
                    f"{path}, which {self.name} names, has changed since this run began; start it anew"
                )

    @abstractmethod
    def _statements(self) -> tuple[list[Statement], list[Path]]:
        """Return the statements of the class's code, and the files that the code is in."""

    @abstractmethod
    def load(self) -> Any:
        """Return the user's class."""


@dataclass(frozen=True)
class SourcePlugin(Plugin):
    """A plug-in named by its file or module, with the source that its modules had at that time."""

    sources: Mapping[str, SourceFile] = field(compare=False, repr=False)

    @classmethod
    def _read(cls, module: str, name: str, path: Path | None) -> Self:
        sources = find_sources(module, path)
        if module not in sources:
            raise HoipipeError(f"there is no module {module}; name it by its file, or install it")
        return cls(module, name, _hash_sources(sources, module), sources)

    @classmethod
    def named(cls, text: str) -> Self:
        """Import the class that `text` names, in one of the `FORMS`, and return its plug-in."""
        parts = CLASS_NAME.fullmatch(text)
        if not parts:
            raise HoipipeError(f"it is not of the form {FORMS}")
        module = parts["where"]
        path = None
        if module.endswith(".py"):
            path = Path(os.path.abspath(os.path.expanduser(module)))
            if not path.is_file():
                raise HoipipeError(f"there is no file {path}")
            module, _ = module_at(path)
        cls._read(module, parts["name"], path).load()
        # Again, since a module that adds to `sys.path` has only now shown where its imports lie.
        return cls._read(module, parts["name"], path)

    def _statements(self) -> tuple[list[Statement], list[Path]]:
        sources = self.sources.values()
        statements = [
            statement for source in sources for statement in statements_in_module(source.content)
        ]
        return statements, [source.path for source in sources]

    def load(self) -> Any:
        USER_FILES.update(str(source.path) for source in self.sources.values())
        path_hash = hashlib.sha256(bytes(self.sources[self.module].path)).hexdigest()[:4]
        module = PrivateImporter(self.sources, self.digest + path_hash).load(self.module)
        if not hasattr(module, self.name):
            classes = [name for name, value in vars(module).items() if isinstance(value, type)]
            advice = suggest(self.name, classes) if classes else "it has none at all."
            raise HoipipeError(f"{module.__file__} has no class {self.name}; {advice}")
        return getattr(module, self.name)


@dataclass(frozen=True)
class LivePlugin(Plugin):
    """A plug-in passed as a class object. On its way to a worker, `definition` is its pickle."""

    definition: type | bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, definition: type) -> Self:
        """Hash a class as it is now in memory, and return its plug-in."""
        try:
            pickled = CodePickler(definition)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
            raise HoipipeError(
                f"{definition.__name__} refers to something that cannot be hashed ({error}); put it "
                "in a file, and name it as FILE.py:Class"
            ) from error
        USER_FILES.update(pickled.files)
        return cls(
            definition.__module__, definition.__name__, pickled.digest[:DIGEST_LENGTH], definition
        )

    def _statements(self) -> tuple[list[Statement], list[Path]]:
        pickled = CodePickler(self.load())
        modules = [Path(file).absolute() for file in sorted(pickled.files) if os.path.isfile(file)]
        return pickled.statements, modules

    @cached_property
    def _source_hashes(self) -> list[str]:
        """The hash of the source of the class's modules, in a list; empty if it has no file."""
        file = getattr(sys.modules.get(self.module), "__file__", None)
        if not (file and file.endswith(".py") and os.path.isfile(file)):
            return []
        path = Path(os.path.abspath(file))
        module, _ = module_at(path)
        return [_hash_sources(find_sources(module, path), module)]

    @property
    def digests(self) -> list[str]:
        """The class's hash and its source files', so that it can later be named by its file."""
        return [self.digest, *map(self._with_data, self._source_hashes)]

    @property
    def earlier_digests(self) -> list[str]:
        pickled = CodePickler(self.load(), with_modules=False)
        return [pickled.digest[:DIGEST_LENGTH], *self._source_hashes]

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        if isinstance(self.definition, type):
            return vars(self) | {"definition": cloudpickle.dumps(self.definition)}
        return vars(self)

    def load(self) -> Any:
        """Return the class. On a worker, raise if a module that it imports has been edited."""
        if isinstance(self.definition, type):
            return self.definition
        definition = pickle.loads(self.definition)
        if self.of(definition).code != self.code:
            raise HoipipeError(
                f"{self.name} is not the same on a worker as in this process. If a file of it was "
                "edited, import it anew, or name it as FILE.py:Class; or pass workers=1."
            )
        return definition


def installed_plugins(group: str) -> dict[str, str]:
    """Return `package.module:Class` by name, for the entry points in the group `hoipipe.<group>`."""
    from importlib.metadata import entry_points

    return {
        entry.name: f"{entry.module}:{entry.attr}"
        for entry in entry_points(group=f"hoipipe.{group}")
    }


def _user_traceback(error: BaseException) -> str:
    """Format a traceback from its first frame in the user's code. It is empty if none is there."""
    step = error.__traceback__
    while step and step.tb_frame.f_code.co_filename not in USER_FILES:
        step = step.tb_next
    if step or (isinstance(error, SyntaxError) and error.filename in USER_FILES):
        return "".join(traceback.format_exception(type(error), error, step)).rstrip()
    return ""


@contextmanager
def user_errors_as_messages() -> Iterator[None]:
    """Turn an error in the user's code into a `HoipipeError` that shows their traceback."""
    try:
        yield
    except HoipipeError:
        raise
    except Exception as error:
        if shown := _user_traceback(error):
            raise HoipipeError(f"your own code failed:\n{shown}") from error
        raise

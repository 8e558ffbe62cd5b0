"""Reading untrusted pickles. They may hold plain values and numeric arrays, and can run no code."""

import pickle
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.files import without_collection
from hoipipe.errors import reading


class _Dtype:
    """A stand-in for a numeric `np.dtype`.

    NumPy's own classes are never handed a pickle's state, which could describe raw pointers.
    """

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "fiub":
            raise pickle.UnpicklingError(f"it holds an array of type {code}")

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _array(data: Any, kind: _Dtype, shape: Any = -1, order: Any = "C") -> np.ndarray:
    content = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(content, kind.dtype).reshape(shape, order=order)


class _Array:
    """A stand-in for `np.ndarray`. It acts as a sequence, and `np.array` converts it."""

    def __init__(self, *_: Any) -> None:
        self.values = np.zeros(0)

    def __setstate__(self, state: Any) -> None:
        _, shape, kind, by_column, data = state
        self.values = _array(data, kind, shape, "F" if by_column else "C")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values.tolist())

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return repr(self.values.tolist())

    def __float__(self) -> float:
        return float(self.values.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)


def _from_buffer(*arguments: Any) -> _Array:
    array = _Array()
    array.values = _array(*arguments)
    return array


class CacheTemplate(dict[str, Any]):
    """A stand-in for the dict of that name, which UPT and the projects built on it pickle."""

    __slots__ = ()


STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: _array(data, kind).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "collections.OrderedDict": OrderedDict,
}


class _Restricted(pickle.Unpickler):
    """An unpickler that builds nothing but plain values and `STAND_INS`."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the stand-in for a class or function that the pickle names, or raise if none."""
        if name == CacheTemplate.__name__:  # each project has it in a module of its own
            return CacheTemplate
        full = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if full not in STAND_INS:
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, and loading that would run code. "
                "Save it with plain lists, dicts and numbers"
            )
        return STAND_INS[full]


def read_pickle(path: Path, expected: str) -> Any:
    """Load a pickle, with stand-ins for arrays. `expected` describes it, for the error message."""
    with reading(path, expected), path.open("rb") as file, without_collection():
        try:
            return _Restricted(file, encoding="latin1").load()
        except (EOFError, pickle.UnpicklingError) as error:
            if isinstance(error, EOFError) or "truncated" in str(error):
                raise ValueError(f"it is cut off after {path.stat().st_size:,} bytes") from None
            raise

"""Reading other people's pickles. They may hold plain values and numeric arrays, and run nothing."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.errors import reading


class _Dtype:
    """NumPy's own classes are never handed a pickle's state, which could describe raw pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "fiub":
            raise pickle.UnpicklingError(f"it holds an array of type {code}")

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _numbers(data: Any, kind: _Dtype, *_: Any) -> Any:
    return np.frombuffer(
        data.encode("latin1") if isinstance(data, str) else data, kind.dtype
    ).tolist()


class _Array(list[float]):
    def __init__(self, *_: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        self.extend(_numbers(state[4], state[2]))


STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: _numbers(data, kind)[0],
    "numpy.core.numeric._frombuffer": _numbers,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "collections.OrderedDict": dict,
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if full not in STAND_INS:
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, and loading that would run code. "
                "Save it with plain lists, dicts and numbers"
            )
        return STAND_INS[full]


def read_pickle(path: Path, expected: str) -> Any:
    """Arrays come back as flat lists."""
    with reading(path, expected), path.open("rb") as file:
        return _Restricted(file, encoding="latin1").load()

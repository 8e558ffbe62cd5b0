"""The hashes that make cache keys: hexadecimal text for an artifact, and a uint64 for an image."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

KEY_LENGTH = 20


def _as_json(value: Any) -> Any:
    """Return a JSON stand-in for an array, so that `digest` can hash it."""
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return value.tolist()
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    raise TypeError(f"cannot hash a {type(value).__name__}")


def digest(*values: Any) -> str:
    """Hash JSON values and arrays to `KEY_LENGTH` hexadecimal digits."""
    text = json.dumps(values, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:KEY_LENGTH]


def item_keys(contents: Iterable[bytes]) -> np.ndarray:
    """Hash each byte string to a 64-bit key."""
    hashes = (hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(b"".join(hashes), "<u8")


def is_among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the `keys` that are in `others`. `np.isin` is slower, as it deduplicates."""
    ordered = np.sort(others)
    return np.asarray(ordered.searchsorted(keys, "right") > ordered.searchsorted(keys))


def combine(*columns: np.ndarray) -> np.ndarray:
    """Mix aligned integer columns into one 64-bit key per row, with SplitMix64's function."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys ^ column.astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        keys ^= keys >> np.uint64(31)
    return keys

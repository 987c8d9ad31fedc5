"""Turns a caller's values into the plain types that `_core` takes, or says which one is wrong.

Every value passes through here on its way in, since the binding's own errors name no argument.
"""

import numbers
import operator
import os
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def shown(value: object) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # Python spells no int of thousands of digits.
        return f"a huge {type(value).__name__}"


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {shown(value)}")


def as_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise wrong_type(name, "True or False", value)
    return bool(value)


def as_int(name: str, value: Any) -> int:
    try:
        if not isinstance(value, bool | np.bool_):
            return operator.index(value)
    except (TypeError, RuntimeError):  # The second is PyTorch's, for a tensor without data.
        pass
    raise wrong_type(name, "one whole number", value)


def as_int64(name: str, value: object) -> int:
    number = as_int(name, value)
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} is {shown(number)}, which does not fit in 64 bits")
    return number


def as_real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(name, "a number", value)
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is {shown(value)}, which does not fit in a float") from None


def as_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    try:
        value.encode()
    except UnicodeEncodeError as error:
        place = f"{value[error.start]!r} at index {error.start}"
        raise ValueError(f"{name} is not valid Unicode: it has the surrogate {place}") from None
    return value


def as_path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(name, "a str or a path", value)
    path = as_text(name, os.fsdecode(value))
    if "\0" in path:
        raise ValueError(f"{name} has a null character, which no path can")
    return path


def as_list(name: str, value: object, wanted: str) -> list[Any]:
    """A text, bytes and a dictionary can be iterated over too, but never as the caller meant."""
    if isinstance(value, str | bytes | bytearray | Mapping) or not isinstance(value, Iterable):
        raise wrong_type(name, wanted, value)
    if getattr(value, "ndim", None) == 0:
        raise wrong_type(name, wanted, value)
    return list(value)


def as_dict(name: str, value: object, wanted: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise wrong_type(name, wanted, value)
    return {as_text(f"a key of {name}", key): item for key, item in value.items()}

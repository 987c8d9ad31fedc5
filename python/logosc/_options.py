"""The command line's options, as keywords."""

import difflib
import numbers
import operator
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypedDict, get_args, get_origin

from . import _core

MOST_THREADS = 4096

# NumPy's numbers serve as Python's.
_ACCEPTED: dict[type, type] = {int: numbers.Integral, float: numbers.Real}


class CompileWarning(UserWarning):
    """One of the compiler's warnings, such as of an option that finds nothing to round."""


class Options(TypedDict, total=False):
    """Each means what its flag does on the command line; docs/python.md has the table."""

    target: Literal["reference", "cpu", "ptx", "msl", "spyre"]
    arch: str
    launch: Literal["graph", "plain", "megakernel"]
    cache_in: Literal["device", "host"]
    threads: int
    simulate: bool
    kernel_cache: bool

    fuse: bool
    disable: Sequence[str]
    classes: Sequence[str | os.PathLike[str]]

    weights_as: Literal["f16", "bf16", "int8", "q8_0", "q5_0", "q4_0"]
    activations_as: Literal["f16", "bf16", "int8", "q8_0"]
    cache_as: Literal["f16", "bf16", "int8", "q8_0"]
    fast: bool

    settings: Mapping[str, bool | int | float | str]
    entry: str
    keep: Sequence[str]


def check_keywords(given: Mapping[str, Any], keywords: type) -> None:
    """Raises unless `given` fits the TypedDict, which Python itself does not see to."""
    hints = keywords.__annotations__
    for name, value in given.items():
        if name not in hints:
            raise TypeError(f"there is no option {name!r}{suggestion(name, list(hints))}")
        kind: Any = get_origin(hints[name]) or hints[name]
        if kind is Literal:
            if value not in get_args(hints[name]):
                raise ValueError(f"{name} must be one of {get_args(hints[name])}, not {value!r}")
        elif not isinstance(value, _ACCEPTED.get(kind, kind)):
            raise TypeError(f"{name} must be of type {kind.__name__}, not {value!r}")
        elif kind is Sequence and isinstance(value, str):
            raise TypeError(f"{name} takes a list, such as [{value!r}]")
        elif kind is Sequence:
            texts = str if hints[name] == Sequence[str] else (str, os.PathLike)
            if not all(isinstance(item, texts) for item in value):
                raise TypeError(f"{name} takes a list of texts, not {value!r}")


def int64(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be one whole number, not {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} is {number}, which does not fit in 64 bits")
    return number


def suggestion(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


@contextmanager
def setup_for(options: Options) -> Iterator[_core.Setup]:
    """Afterwards, passes the compiler's warnings on to the caller's caller."""
    check_keywords(options, Options)
    if not 1 <= options.get("threads", 1) <= MOST_THREADS:
        raise ValueError(f"threads must be from 1 to {MOST_THREADS}")
    if "arch" in options and options.get("target") in ("reference", "msl"):
        raise ValueError("arch needs the target cpu, ptx or spyre")
    settings = {name: str(value) for name, value in options.get("settings", {}).items()}
    setup = _core.Setup({**options, "settings": settings})
    yield setup
    for text in setup.warnings():
        warnings.warn(text, CompileWarning, stacklevel=4)

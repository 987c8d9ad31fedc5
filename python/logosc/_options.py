"""The command line's options, as keywords."""

import difflib
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypedDict, get_args, get_origin

import numpy as np

from . import _core
from ._arguments import (
    as_dict,
    as_flag,
    as_int,
    as_int64,
    as_list,
    as_path,
    as_real,
    as_text,
    shown,
    wrong_type,
)

MOST_THREADS = 4096


class CompileWarning(UserWarning):
    """One of the compiler's warnings, such as of an option that finds nothing to round."""


class Options(TypedDict, total=False):
    """Each means what its flag does on the command line; docs/python.md has the table."""

    target: str
    arch: str
    launch: Literal["graph", "plain", "megakernel"]
    cache_in: Literal["device", "host"]
    threads: int
    simulate: bool
    kernel_cache: bool
    tuning: bool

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


def checked(given: Mapping[str, Any], keywords: type) -> dict[str, Any]:
    """`given` in the plain types of the TypedDict, which Python itself does not see to."""
    hints = keywords.__annotations__
    for name in given:
        if name not in hints:
            raise TypeError(f"there is no option {name!r}{suggestion(name, list(hints))}")
    return {name: _as_hinted(name, value, hints[name]) for name, value in given.items()}


def _as_hinted(name: str, value: Any, hint: Any) -> Any:
    if get_origin(hint) is Literal:
        if not isinstance(value, str) or value not in get_args(hint):
            raise ValueError(f"{name} must be one of {get_args(hint)}, not {shown(value)}")
        return value
    if hint == str | Sequence[str]:
        return _as_hinted(name, [value] if isinstance(value, str) else value, Sequence[str])
    if get_origin(hint) is Sequence:
        if isinstance(value, str):
            raise TypeError(f"{name} takes a list, such as [{value!r}]")
        as_item = as_text if hint == Sequence[str] else as_path
        return [as_item(f"each of {name}", item) for item in as_list(name, value, "a list")]
    if get_origin(hint) is Mapping:
        items = as_dict(name, value, "a dictionary").items()
        return {key: _as_setting(f"{name}[{key!r}]", item) for key, item in items}
    return {bool: as_flag, int: as_int, float: as_real, str: as_text}[hint](name, value)


def _as_setting(name: str, value: object) -> str:
    """As it would be written after `--set`."""
    if isinstance(value, str):
        return as_text(name, value)
    if isinstance(value, os.PathLike):
        return as_path(name, value)
    if isinstance(value, bool | np.bool_ | np.floating):
        return str(value)
    if isinstance(value, numbers.Integral):
        return str(as_int64(name, value))
    if isinstance(value, numbers.Real):
        return str(as_real(name, value))
    raise wrong_type(name, "a bool, a number or a str", value)


def suggestion(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


@contextmanager
def setup_for(options: dict[str, Any]) -> Iterator[_core.Setup]:
    """Of `checked` options. Afterwards, passes the compiler's warnings to the caller's caller."""
    if not 1 <= options.get("threads", 1) <= MOST_THREADS:
        raise ValueError(f"threads must be from 1 to {MOST_THREADS}")
    if options.get("target", "cpu") not in _core.TARGETS:
        raise ValueError(f"target must be one of {_core.TARGETS}, not {shown(options['target'])}")
    setup = _core.Setup(options)
    yield setup
    for text in setup.warnings():
        warnings.warn(text, CompileWarning, stacklevel=4)

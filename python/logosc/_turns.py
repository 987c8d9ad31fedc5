"""Lets one thread at a time into a compiled object, which runs without the GIL."""

import os
import threading
import weakref
from contextlib import AbstractContextManager

from ._core import Error


class TakesTurns:
    """Its methods hold `_turn` while they use the compiled object."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turn: AbstractContextManager[object] = self._lock
        _living.add(self)

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied; compile another")


class _Abandoned(AbstractContextManager[None]):
    def __enter__(self) -> None:
        raise Error("this process was forked in the middle of another thread's call; compile again")

    def __exit__(self, *exception: object) -> None:
        pass


def _abandon_calls() -> None:
    """A forked child lacks the thread that would finish the call and let go of the lock."""
    for each in _living:
        if each._lock.locked():
            each._turn = _Abandoned()


_living: weakref.WeakSet[TakesTurns] = weakref.WeakSet()
os.register_at_fork(after_in_child=_abandon_calls)

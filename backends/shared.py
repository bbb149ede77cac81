"""Settings that belong to the whole process, changed safely from several threads."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from threading import Lock
from typing import Any


class Shared:
    """The first thread in makes the change and the last one out undoes it.

    If each saved and restored the setting itself, a later one would save the changed value and put that back for good.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change, self._lock, self._undo, self._users = change, Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


NO_WARNINGS = Shared(lambda: warnings.catch_warnings(action="ignore"))

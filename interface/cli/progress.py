"""Signs of life on standard error, once a job has taken long enough to need them."""

import sys
import time
from typing import Any, Self

import click

from infsup.backends.protocol import Progress

_FIRST_BAR = 0.7  # seconds
_LINE_EVERY = 5.0  # seconds, where standard error is no terminal


class Display:
    def __init__(self) -> None:
        self._start = self._last_line = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        count = f"{progress.done:,} of {progress.total:,}" if progress.total else progress.done or "working"
        words = f"{progress.activity}: {count}" + ("" if progress.gap is None else f", gap {progress.gap:.1e}")
        if not sys.stderr.isatty():
            if now - self._last_line > _LINE_EVERY:
                self._last_line = now
                click.echo(f"{words} ({now - self._start:.0f} s)", err=True)
        elif now - self._start > _FIRST_BAR:
            self._bar = self._bar or _started_bar()
            task = self._bar.tasks[0]
            task.total = progress.total
            self._bar.update(task.id, description=words, completed=progress.done)


def _started_bar() -> Any:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("", total=None)
    bar.start()
    return bar

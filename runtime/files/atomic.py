"""Write a file whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from infsup.model.errors import ModelError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends well. An `OSError` becomes a `ModelError`."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
            with open(path, "wb") as file:
                yield file
        else:
            with _draft_of(Path(os.path.realpath(path))) as draft:
                yield draft
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.with_name(f".infsup-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)

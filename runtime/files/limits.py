"""How large a file may be. Sizes are checked from a file's header, before its contents are read or expanded."""

import math
from collections.abc import Sequence
from pathlib import Path

from infsup.model.errors import ModelError

MOST_TEXT_BYTES = 10**9
MOST_BINARY_BYTES = 4 * 10**9
MOST_ENTRIES = 500_000_000
MOST_SHEET_CELLS = 50_000_000


def check_bytes(path: Path, size: int, *, text: bool) -> None:
    limit = MOST_TEXT_BYTES if text else MOST_BINARY_BYTES
    if size > limit:
        remedy = "save the numbers as `.npy`" if text else "save only the part that the model uses"
        raise ModelError(f"{path.name} holds {size / 1e9:.3g} GB, over the limit of {limit / 1e9:g} GB", None, remedy)


def check_expansion(path: Path, *, text: bool) -> None:
    """For a zip archive. Python's reader stops at the size that each member declares."""
    import zipfile

    with zipfile.ZipFile(path) as archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()), text=text)


def check_entries(path: Path, shape: Sequence[int], stored: int | None = None) -> None:
    """`stored` counts the entries of a sparse matrix, which also costs memory for each row or column."""
    entries = math.prod(shape) if stored is None else max(stored, *shape)
    if entries > MOST_ENTRIES:
        raise ModelError(f"{path.name} holds {entries:,} entries, over the limit of {MOST_ENTRIES:,}")

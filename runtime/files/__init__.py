"""Data files and data frames as arrays and tables, and arrays as files."""

from infsup.runtime.files.frames import from_frame
from infsup.runtime.files.reading import read
from infsup.runtime.files.writing import write

__all__ = ["from_frame", "read", "write"]

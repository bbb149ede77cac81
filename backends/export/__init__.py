"""A conic program as text that other solvers read."""

from infsup.backends.export.cbf_format import cbf
from infsup.backends.export.sdpa_format import sdpa

__all__ = ["cbf", "sdpa"]

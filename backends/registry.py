"""Conic backends by name. A library is imported only when its backend solves."""

from typing import NamedTuple

from infsup.backends.adapters.clarabel import Clarabel
from infsup.backends.conic import Kind
from infsup.backends.protocol import Backend


class Listing(NamedTuple):
    """One row of the table of backends. `problem` says why a backend cannot be used."""

    name: str
    version: str
    solvers: tuple[str, ...]
    cones: tuple[Kind, ...]
    problem: str | None = None


def find(name: str) -> Backend:
    if name.lower() == "clarabel":
        return Clarabel()
    raise LookupError(f"there is no backend `{name}`")


def available() -> list[Listing]:
    from importlib.metadata import version

    return [Listing("clarabel", version("clarabel"), ("Clarabel",), tuple(Kind))]

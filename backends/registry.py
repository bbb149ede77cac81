"""Conic backends by name. CVXPY and PICOS are imported only when they solve."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

from infsup.backends.adapters.clarabel import Clarabel
from infsup.backends.adapters.cvxpy import Cvxpy
from infsup.backends.adapters.picos import Picos
from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.backends.protocol import Backend

_GROUP = "infsup.backends"
_LIBRARIES: dict[str, type[Cvxpy] | type[Picos]] = {"cvxpy": Cvxpy, "picos": Picos}
_BUILT_IN = ("clarabel", *_LIBRARIES)
_NOT_CONIC = ("auto", "structured")  # the compiler's own, offered here only as spellings


class Listing(NamedTuple):
    """One row of the table of backends. `problem` says why a backend cannot be used."""

    name: str
    version: str
    solvers: tuple[str, ...]
    cones: tuple[Kind, ...]
    problem: str | None = None


def find(name: str) -> Backend:
    """The backend called `name`, in any letter case. Raises `LookupError` with the remedy."""
    wanted = name.strip().lower()
    library, _, behind = (part.strip() for part in wanted.partition(":"))
    if wanted == "clarabel":
        return Clarabel()
    if adapter := _LIBRARIES.get(library):
        if not behind:
            return adapter()
        known = {solver.name.lower(): solver for solver in adapter.SOLVERS}
        if behind not in known:
            names = [adapter(solver).name for solver in adapter.SOLVERS]
            raise LookupError(f"there is no backend `{name}`; {_hint(behind, names)}")
        if not known[behind].installed:
            raise LookupError(f"the backend `{name}` needs a solver that is missing; {known[behind].remedy}")
        return adapter(known[behind])
    plugins = _plugins()
    if wanted not in plugins:
        raise LookupError(f"there is no backend `{name}`; {_hint(wanted, [*_NOT_CONIC, *_BUILT_IN, *plugins])}")
    return _load(plugins[wanted])


def available() -> list[Listing]:
    from importlib.metadata import version

    rows = [Listing("clarabel", version("clarabel"), (), _cones(Clarabel()))]
    for name, adapter in _LIBRARIES.items():
        installed = tuple(solver.name for solver in adapter.SOLVERS if solver.installed)
        rows.append(Listing(name, version(name), installed, _cones(adapter())))
    for name, entry in _plugins().items():
        try:
            rows.append(Listing(name, entry.dist.version, (), _cones(_load(entry))))
        except LookupError as error:
            rows.append(Listing(name, entry.dist.version, (), (), str(error)))
    return rows


def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    entries = {entry.name.lower(): entry for entry in entry_points(group=_GROUP)}
    return {name: entries[name] for name in sorted(entries) if name not in (*_BUILT_IN, *_NOT_CONIC)}


def _load(entry: Any) -> Backend:
    try:
        backend: Backend = entry.load()()
    except Exception as error:
        raise LookupError(f"the backend `{entry.name}` of {entry.dist.name} does not load: {error!r}") from error
    if missing := [member for member in ("name", "refusal", "cost", "solve") if not hasattr(backend, member)]:
        raise LookupError(f"the backend `{entry.name}` of {entry.dist.name} has no `{missing[0]}`")
    return backend


def _cones(backend: Backend) -> tuple[Kind, ...]:
    samples = (Cones(kind, 1 if kind in (Kind.ZERO, Kind.NONNEGATIVE) else 3, 1) for kind in Kind)
    return tuple(run.kind for run in samples if backend.refusal(ConicSize(1, (run,), 1)) is None)


def _hint(word: str, names: Iterable[str]) -> str:
    """The nearest of `names`, or else of the solvers behind any library, or else the whole list."""
    names = list(names)
    behind = [adapter(solver).name for adapter in _LIBRARIES.values() for solver in adapter.SOLVERS]
    spellings = {name.lower().rpartition(":")[2]: name for name in reversed([*names, *behind])}
    if near := get_close_matches(word.rpartition(":")[2], spellings, 1) or get_close_matches(word, spellings, 1):
        return f"did you mean `{spellings[near[0]]}`?"
    return f"choose from {', '.join(names)}"

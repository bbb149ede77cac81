"""A checked model, and what can be done with it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from infsup.api.explain import explain
from infsup.api.inputs import snapshot
from infsup.api.recipe import Recipe, read_source, with_data
from infsup.api.solution import Solution
from infsup.api.solving import attempt, chosen, settings
from infsup.api.sweep import sweep
from infsup.api.tables import Rows
from infsup.api.workers import Workers
from infsup.backends.protocol import Progress, Settings
from infsup.compiler.driver import Request
from infsup.compiler.export import first_program
from infsup.compiler.routes import AUTO
from infsup.model.errors import ModelError, Source
from infsup.model.problem import Problem

Listener = Callable[[Progress], None] | None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    recipe: Recipe
    problem: Problem

    @staticmethod
    def of(recipe: Recipe) -> "Model":
        return Model(recipe, recipe.problem())

    def __repr__(self) -> str:
        return f"<infsup.Model {self.problem.source.name}: {', '.join(self.targets) or 'no targets'}>"

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self.problem.targets]

    def solve(
        self,
        backend: str = AUTO,
        *,
        data: Mapping[str, Any] | None = None,
        targets: Collection[str] = (),
        gap: float = Settings.gap,
        iterations: int | None = None,
        seconds: float | None = None,
        memory: float | None = None,
        jobs: int = 1,
        scheduler: str | None = None,
        progress: Listener = None,
    ) -> Solution:
        """Design each target, and apply it where there are data.

        `iterations` and `seconds` stop each solve early, which gives a larger risk but never a false one.
        If some target fails, the error's `solution` has the results of the others.
        """
        request = Request(backend, settings(gap, iterations, seconds, progress), memory, Workers(jobs, scheduler))
        return attempt(with_data(self.problem, data) if data else self.problem, request, targets).checked()

    def explain(self, backend: str = AUTO, *, targets: Collection[str] = ()) -> str:
        """The structure found, the method, its programs with their predicted cost, and the backend chosen."""
        return "\n\n".join(explain(self.problem, target, backend) for target in chosen(self.problem, targets))

    def compare(
        self,
        backends: Sequence[str] = (),
        *,
        targets: Collection[str] = (),
        gap: float = Settings.gap,
        seconds: float = 60.0,
        progress: Listener = None,
    ) -> Rows:
        """Each backend's results, from a process of its own that is stopped after `seconds`."""
        from infsup.api.compare import BACKENDS, compare

        request = Request(settings=settings(gap, progress=progress))
        return compare(self.problem, backends or BACKENDS, request, targets, seconds)

    def sweep(
        self,
        over: Mapping[str, Any],
        backend: str = AUTO,
        *,
        targets: Collection[str] = (),
        gap: float = Settings.gap,
        jobs: int = 1,
        scheduler: str | None = None,
        progress: Listener = None,
    ) -> Rows:
        """The results at every combination of these params' values."""
        request = Request(backend, settings(gap, progress=progress))
        return sweep(self.recipe, over, request, targets, Workers(jobs, scheduler))

    def simulate(
        self,
        trials: int | None = None,
        backend: str = AUTO,
        *,
        seed: int = 0,
        truth: Mapping[str, Any] | None = None,
        targets: Collection[str] = (),
        jobs: int = 1,
        scheduler: str | None = None,
        progress: Listener = None,
    ) -> Solution:
        """Each target's results, with its `empirical` risk on data drawn at `truth` or at the hardest signals."""
        from infsup.api.simulate import simulate

        request = Request(backend, settings(progress=progress), mapper=Workers(jobs, scheduler))
        return simulate(self.recipe, self.problem, request, targets, trials, seed, truth or {}).checked()

    def export(self, path: str | PathLike[str], target: str | None = None) -> int:
        """Write a target's first conic program as `.cbf` or `.dat-s`, and return how many programs it has."""
        from infsup.backends.export import cbf, sdpa
        from infsup.runtime.files.atomic import replacing

        writer = {".cbf": cbf, ".dat-s": sdpa}.get(Path(path).suffix.lower())
        if writer is None:
            raise ModelError(f"cannot tell the format of {path}", None, "end its name with `.cbf` or `.dat-s`")
        first, *others = chosen(self.problem, [target] if target else [])
        if others:
            raise ModelError("a file holds one target's program", None, f"name the target, such as `{first.name}`")
        program, count = first_program(self.problem, first)
        try:
            text = writer(program)
        except ValueError as error:
            raise ModelError(str(error), first.span, "export it as `.cbf`") from None
        with replacing(Path(path)) as file:
            file.write(text.encode())
        return count


def load(path: str | PathLike[str], /, *, random_seed: int = 0, **params: Any) -> Model:
    """Read and check a model file. Keywords are its params, and `randn` follows `random_seed`."""
    return Model.of(Recipe(read_source(Path(path)), snapshot(params), Path(path).absolute().parent, random_seed))


def compile(
    text: str,
    /,
    *,
    random_seed: int = 0,
    allow_load: bool = True,
    load_from: str | PathLike[str] = ".",
    **params: Any,
) -> Model:
    """Check a model's text. Pass `allow_load=False` for text from strangers, which may then open no file."""
    folder = Path(load_from).absolute() if allow_load else None
    return Model.of(Recipe(Source("<model>", text), snapshot(params), folder, random_seed))

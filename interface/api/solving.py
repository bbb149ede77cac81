"""Design a problem's targets one by one, and apply each where there are data."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from infsup.api.inputs import selected
from infsup.api.recipe import with_data
from infsup.api.result import Result
from infsup.api.solution import Solution
from infsup.backends.protocol import Progress, Settings
from infsup.compiler.driver import Request, design
from infsup.compiler.routes import conic_backend
from infsup.model.errors import InfsupError, ModelError
from infsup.model.problem import Problem
from infsup.model.targets import Fit, Target
from infsup.runtime.data import check_own


def attempt(problem: Problem, request: Request, targets: Collection[str] = ()) -> Solution:
    """A target's failure is kept in the solution's `errors`, and loses no other target."""
    conic_backend(request.backend)
    observations = {observation.name: observation for observation in problem.observations}
    has_data = any(observation.data is not None for observation in problem.observations)
    results: dict[str, Result] = {}
    errors: dict[str, InfsupError] = {}
    for target in chosen(problem, targets):
        try:
            results[target.name] = result = designed(problem, target, request)
            if (has_data or not observations) and not isinstance(target, Fit):
                samples = {channel.name: check_own(observations[channel.name], channel) for channel in result.channels}
                results[target.name] = result.on(samples)
        except InfsupError as error:
            errors[target.name] = error
    return Solution(problem.source, results, errors)


def designed(problem: Problem, target: Target, request: Request) -> Result:
    refit = partial(_refitted, problem, target, request.detached()) if isinstance(target, Fit) else None
    return Result(design(problem, target, request), refit=refit)


def _refitted(problem: Problem, target: Target, request: Request, data: Mapping[str, Any]) -> Result:
    return designed(with_data(problem, data), target, request)


def chosen(problem: Problem, names: Collection[str]) -> list[Target]:
    if not problem.targets:
        raise ModelError(f"{problem.source.name} asks for nothing", None, "add a line such as `estimate best: x`")
    targets = {target.name: target for target in problem.targets}
    return [targets[name] for name in selected(list(targets), names)]


def settings(
    gap: float = Settings.gap,
    iterations: int | None = None,
    seconds: float | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Settings:
    for name, value in (("gap", gap), ("iterations", iterations), ("seconds", seconds)):
        if value is not None and not 0 < value < math.inf:
            raise ModelError(f"`{name}` must be a positive number, not {value}")
    return Settings(gap, min(Settings.tolerance, max(gap / 1e3, 1e-11)), iterations, seconds, progress)

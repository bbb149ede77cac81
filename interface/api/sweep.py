"""Solve one model over a grid of params."""

import itertools
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from infsup.api.recipe import Recipe, in_words
from infsup.api.result import plain
from infsup.api.solving import attempt
from infsup.api.tables import Rows
from infsup.api.workers import WorkerLost, Workers
from infsup.backends.protocol import Progress
from infsup.compiler.driver import Request
from infsup.model.errors import InfsupError, ModelError
from infsup.model.limits import SWEEP_POINTS


def sweep(
    recipe: Recipe, over: Mapping[str, Any], request: Request, targets: Collection[str], workers: Workers
) -> Rows:
    """Every combination of the values, with the last param changing fastest. A failed point loses no other."""
    axes = {name: _values(name, values) for name, values in over.items()}
    if not axes or (count := math.prod(map(len, axes.values()))) > SWEEP_POINTS:
        raise ModelError(f"a sweep needs at least one param, and has at most {SWEEP_POINTS:,} points")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    with suppress(InfsupError):  # read the files here, since the workers may be on other machines
        replace(recipe, params={**recipe.params, **points[0]}).problem()
    fixed = {name: value for name, value in recipe.params.items() if name not in axes}
    rows, errors = [], []
    outcomes = workers.outcomes(partial(_solve_point, recipe, request.detached(), targets), points)
    for point, outcome in zip(points, outcomes, strict=True):
        row, error = (_failed(outcome), outcome) if isinstance(outcome, WorkerLost) else outcome
        rows.append({"params": {name: _label(value) for name, value in point.items()}, **row})
        errors += [error] if error else []
        if request.settings.progress:
            request.settings.progress(Progress("sweep", len(rows), count))
    if all("error" in row for row in rows) and len({row["error"] for row in rows}) == 1:
        raise errors[0]
    return Rows(replace(recipe, params=fixed).described(), rows, errors)


def _values(name: str, values: Any) -> list[Any]:
    is_listed = isinstance(values, list | tuple | range) or np.ndim(values) > 0
    if not is_listed or len(values) == 0:
        raise ModelError(f"`{name}` needs a list of values to sweep over, such as `[1, 2, 5]` or `linspace(0, 1, 11)`")
    return [value.item() if isinstance(value, np.generic) else value for value in values[: SWEEP_POINTS + 1]]


def _label(value: Any) -> Any:
    try:
        return plain(value)
    except TypeError:  # a sparse matrix or a data frame
        return in_words(value)


def _solve_point(
    recipe: Recipe, request: Request, targets: Collection[str], point: Mapping[str, Any]
) -> tuple[dict[str, Any], InfsupError | None]:
    try:
        solution = attempt(replace(recipe, params={**recipe.params, **point}).problem(), request, targets)
        report = solution.to_dict()
    except InfsupError as error:
        return _failed(error), error
    return report, next(iter(solution.errors.values()), None)


def _failed(error: InfsupError) -> dict[str, Any]:
    return {"targets": {}, "error": str(error)}

"""Design each target, then try it on simulated data."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from infsup.api.inputs import as_data, refuse_unknown
from infsup.api.recipe import Recipe
from infsup.api.result import Result
from infsup.api.solution import Solution
from infsup.api.solving import chosen, designed
from infsup.compiler.driver import Request, placed_on
from infsup.compiler.routes import conic_backend
from infsup.compiler.simulation import procedures
from infsup.compiler.simulation.experiment import Experiment, Fields
from infsup.compiler.simulation.fits import Refits, simulate_fit
from infsup.compiler.simulation.truth import point_of
from infsup.compiler.solve import Solve
from infsup.model.errors import InfsupError, ModelError
from infsup.model.limits import TRIALS
from infsup.model.problem import Problem
from infsup.model.targets import ChangeDetection, Fit

_TRIALS, _COSTLY_TRIALS = 10_000, 200


def simulate(
    recipe: Recipe,
    problem: Problem,
    request: Request,
    targets: Collection[str],
    trials: int | None,
    seed: int,
    truth: Mapping[str, Any],
) -> Solution:
    if trials is not None and not 2 <= trials <= TRIALS:
        raise ModelError(f"the number of trials must be from 2 to {TRIALS:,}, not {trials:,}")
    refuse_unknown(truth, [*(signal.name for signal in problem.signals), "sigma"], "signal")
    truth = {name: as_data(value) for name, value in truth.items()}
    solve = Solve(conic_backend(request.backend), request.settings, mapper=request.mapper)
    results: dict[str, Result] = {}
    errors: dict[str, InfsupError] = {}
    for target in chosen(problem, targets):
        is_costly = isinstance(target, Fit | ChangeDetection) or getattr(target, "method", None) == "polyhedral"
        experiment = Experiment(problem, target, trials or (_COSTLY_TRIALS if is_costly else _TRIALS), seed, solve)
        try:
            with placed_on(target):
                if isinstance(target, Fit):
                    results[target.name] = _simulated_fit(recipe, experiment, request, truth)
                    continue
                point = point_of(problem, truth) if truth else None
                results[target.name] = result = designed(problem, target, request)
                fields, notes = procedures.simulate(experiment, result.procedure, point)
                results[target.name] = _with_figures(result, experiment, fields, notes)
        except InfsupError as error:
            errors[target.name] = error
    return Solution(problem.source, results, errors)


def _simulated_fit(recipe: Recipe, experiment: Experiment, request: Request, truth: Mapping[str, Any]) -> Result:
    """Without a truth, the fit to the model's own data stands for it."""
    problem, target = experiment.problem, experiment.target
    has_data = all(observation.data is not None for observation in problem.observations)
    if not (has_data or truth):
        raise ModelError(
            "a fit with no data needs a truth to simulate at", None, "give `--truth NAME=EXPR` for each signal"
        )
    result = designed(problem, target, request) if has_data else None
    signals, sigma = ({**result.value, **truth}, dict(result.sigma)) if result else (dict(truth), {})
    if "sigma" in truth and all(signal.name != "sigma" for signal in problem.signals):
        sigma = {observation.name: float(np.ravel(truth["sigma"])[0]) for observation in problem.observations}
    refits = Refits(partial(_reseeded, recipe), target.name, request.detached(), signals, sigma)
    fields, notes, estimates = simulate_fit(experiment, refits)
    if result is None:
        result = Result(refits.first(experiment))
        notes += ("The model has no data, so the fitted values are those of the first trial that had a fit.",)
    return replace(_with_figures(result, experiment, fields, notes), estimates=estimates)


def _reseeded(recipe: Recipe, seed: int) -> Problem:
    return replace(recipe, seed=seed).problem()


def _with_figures(result: Result, experiment: Experiment, fields: Fields, notes: tuple[str, ...]) -> Result:
    procedure = replace(result.procedure, notes=result.procedure.notes + notes)
    applied = fields | {"trials": experiment.trials}
    return replace(result, designed=replace(result.designed, procedure=procedure), applied=applied)

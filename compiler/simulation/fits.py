"""Fit simulated data again and again. Each trial has a model of its own, in which `randn` is drawn afresh."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from infsup.compiler.driver import Request, design
from infsup.compiler.simulation import drawing
from infsup.compiler.simulation.experiment import Batch, Experiment, Fields
from infsup.compiler.simulation.statistics import root_mean_square
from infsup.compiler.simulation.truth import point_of
from infsup.model.errors import InfsupError, ModelError
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.schemes import Counts, Gaussian, Noise, Observation, Spread
from infsup.runtime.data import Channel, Sample
from infsup.runtime.fits import Fitted
from infsup.runtime.procedure import Designed

_LARGEST_BATCH = 25
Trial = tuple[Mapping[str, Array], float] | InfsupError  # the estimate, and the share of its entries covered


@dataclass(frozen=True, eq=False)
class Refits:
    """`model(seed)` is the problem with that seed for `randn`. `sigma` is the noise of observations that state none."""

    model: Callable[[int], Problem]
    name: str
    request: Request
    truth: Mapping[str, Any]
    sigma: Mapping[str, float]

    def fit(self, rng: np.random.Generator) -> tuple[Designed, dict[str, Array]]:
        """One simulated fit, and the signals that were true."""
        problem = self.model(int(rng.integers(2**63)))
        point = point_of(problem, self.truth)
        noisy = replace(problem, observations=tuple(map(self._with_noise, problem.observations)))
        source = drawing.Source(list(map(Channel.of, problem.observations)), drawing.laws(noisy, point), steps=1)
        observations = map(_with_sample, problem.observations, source.samples(1, rng).values())
        target = next(target for target in problem.targets if target.name == self.name)
        return design(replace(problem, observations=tuple(observations)), target, self.request), problem.named(point)

    def first(self, experiment: Experiment) -> Designed:
        """The first trial that has a fit, of which there must be one."""
        for trials, rng in experiment.batches(0, _LARGEST_BATCH):
            for _ in range(trials):
                with suppress(InfsupError):
                    return self.fit(rng)[0]
        raise AssertionError

    def __call__(self, batch: Batch) -> list[Trial]:
        return [self._trial(batch[1]) for _ in range(batch[0])]

    def _trial(self, rng: np.random.Generator) -> Trial:
        try:
            designed, truth = self.fit(rng)
        except InfsupError as error:
            return error
        fitted = designed.procedure
        assert isinstance(fitted, Fitted)
        covered = [
            (part(ends[..., 0]) <= part(truth[name])) & (part(truth[name]) <= part(ends[..., 1]))
            for name, ends in (fitted.interval or {}).items()
            for part in ((np.real, np.imag) if np.iscomplexobj(ends) else (np.real,))
        ]
        return fitted.value, float(np.mean(np.concatenate([np.ravel(each) for each in covered]))) if covered else np.nan

    def _with_noise(self, observation: Observation) -> Observation:
        scheme = observation.scheme
        if not isinstance(scheme, Gaussian) or scheme.noise:
            return observation
        if observation.name not in self.sigma:
            remedy = "give `sigma` with the truth, or state it in the model"
            raise ModelError(f"the noise of `{observation.name}` is not stated", observation.span, remedy)
        variances = np.full(scheme.mean.rows, self.sigma[observation.name] ** 2 / (1 + scheme.mean.is_complex))
        return replace(observation, scheme=replace(scheme, noise=Noise(Spread.VARIANCES, variances)))


def _with_sample(observation: Observation, sample: Sample) -> Observation:
    if sample.draws is None:
        return replace(observation, data=Counts(sample.totals().reshape(*sample.channel.shape, -1)))
    return replace(observation, data=sample.draws[0, 0] if sample.channel.repeats == 1 else sample.draws[0])


def simulate_fit(experiment: Experiment, refits: Refits) -> tuple[Fields, tuple[str, ...], dict[str, Array]]:
    """The simulated fields, notes, and every trial's estimate. The error is over all the signals together."""
    problem = experiment.problem
    if not problem.observations:
        raise ModelError("there is nothing to simulate: this model observes nothing", experiment.target.span)
    truth = problem.named(point_of(problem, refits.truth))
    batches = experiment.solve.each("trials", refits, experiment.batches(0, _LARGEST_BATCH))
    failures = [trial for batch in batches for trial in batch if isinstance(trial, InfsupError)]
    trials = [trial for batch in batches for trial in batch if not isinstance(trial, InfsupError)]
    if not trials:
        raise failures[0]
    estimates = {name: np.array([value[name] for value, _ in trials]) for name in truth}
    squares = [np.abs(estimates[name] - truth[name]).reshape(len(trials), -1) ** 2 for name in truth]
    figure = root_mean_square(np.sqrt(np.hstack(squares).sum(axis=1)))
    fields: Fields = {"empirical": figure.value, "empirical_stderr": figure.stderr}
    if shares := [share for _, share in trials if not np.isnan(share)]:
        fields["coverage"] = float(np.mean(shares))
    if not failures:
        return fields, (), estimates
    note = f"The figures leave out {len(failures):,} trials that had no fit: {failures[0].diagnostics[0].message}."
    return fields | {"failed_trials": len(failures)}, (note,), estimates

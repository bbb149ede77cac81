"""Run a designed procedure on simulated data, at the hardest signals found or at a given truth."""

from functools import partial

import numpy as np

from infsup.compiler.sets.allowed import allowed
from infsup.compiler.simulation import drawing
from infsup.compiler.simulation.experiment import Experiment, Fields
from infsup.compiler.simulation.statistics import Figure, quantile, rate, root_mean_square
from infsup.compiler.simulation.truth import holds, point_of, some_point
from infsup.compiler.testing.effort import with_effort
from infsup.model.affine import Point
from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.model.targets import Estimate, FaultDetection, HypothesisTest
from infsup.runtime.data import Channel, Sample
from infsup.runtime.detection.alarms import AlarmRule, Scenario
from infsup.runtime.estimates import Estimator
from infsup.runtime.procedure import Procedure
from infsup.runtime.testing.rules import Rule

_LONGEST_STREAM = 20_000  # steps of a sequential test; a run that has not stopped by then has made no error
_OUTSIDE = "The truth is outside what the model allows, so the guarantee does not apply to it."


def simulate(experiment: Experiment, procedure: Procedure, truth: Point | None) -> tuple[Fields, tuple[str, ...]]:
    """The simulated fields, and notes."""
    problem, target = experiment.problem, experiment.target
    notes = (_OUTSIDE,) if truth and not holds(allowed(problem), truth) else ()
    if isinstance(procedure, Estimator) and isinstance(target, Estimate):
        return _estimate(experiment, target, procedure, truth), notes
    if isinstance(procedure, Rule) and isinstance(target, HypothesisTest):
        return _test(experiment, target, procedure, truth), notes
    assert isinstance(procedure, AlarmRule)
    return _alarms(experiment, procedure, truth), notes


def _estimate(experiment: Experiment, target: Estimate, estimator: Estimator, truth: Point | None) -> Fields:
    problem = experiment.problem
    points = [truth] if truth else [point_of(problem, each) for each in estimator.hardest] or [some_point(problem)]
    figures, coverages = [], []
    for case, point in enumerate(points):
        wanted = target.expression.at(point) / (target.denominator.at(point) if target.denominator else 1)
        source = drawing.Source(estimator.channels, drawing.laws(problem, point))
        losses, is_covered = experiment.run(case, source, partial(_losses, estimator, wanted)).T
        figures.append(quantile(losses, estimator.confidence) if estimator.confidence else root_mean_square(losses))
        coverages.append(float(is_covered.mean()))
    fields = {"empirical": max(figures).value, "empirical_stderr": max(figures).stderr}
    return fields | ({"coverage": min(coverages)} if estimator.confidence else {})


def _losses(estimator: Estimator, wanted: Array, samples: dict[str, Sample]) -> Array:
    fields = estimator.apply(samples)
    errors = np.asarray(fields["value"]) - wanted
    if estimator.loss == "nuclear":
        losses = np.linalg.norm(errors, "nuc", axis=(1, 2))
    else:
        losses = np.linalg.norm(errors.reshape(len(errors), -1), {"l1": 1, "linf": np.inf}.get(estimator.loss), axis=1)
    losses = np.where(np.isnan(losses), np.inf, losses)  # data that contradict the model give no estimate
    if "interval" not in fields:
        return np.column_stack([losses, losses <= estimator.risk])
    low, high = np.asarray(fields["interval"], float).T
    return np.column_stack([losses, (low <= wanted.item()) & (wanted.item() <= high)])


def _test(experiment: Experiment, target: HypothesisTest, rule: Rule, truth: Point | None) -> Fields:
    problem = experiment.problem if rule.effort is None else with_effort(experiment.problem, rule.effort)
    if truth:
        cases = [(hypothesis, truth) for hypothesis in target.hypotheses if holds(hypothesis.formula, truth)]
        if not cases:
            raise ModelError("no hypothesis holds at this truth, so no answer would be an error", target.span)
    else:
        cases = list(zip(target.hypotheses, (point_of(problem, each) for each in rule.hardest), strict=True))
    steps = min(rule.repeats or _LONGEST_STREAM, _LONGEST_STREAM) if target.sequential else target.detector != "affine"
    runs = []
    for case, (hypothesis, point) in enumerate(cases):
        source = drawing.Source(rule.channels, drawing.laws(problem, point, hypothesis.formula), steps)
        runs.append(experiment.run(case, source, partial(_errors, rule, hypothesis.name)).T)
    worst = max(rate(errors) for errors, _ in runs)
    fields = {"empirical": worst.value, "empirical_stderr": worst.stderr}
    if target.sequential:
        fields["mean_steps"] = max(float(np.where(np.isnan(stops), steps, stops).mean()) for _, stops in runs)
    return fields


def _errors(rule: Rule, truth: str, samples: dict[str, Sample]) -> Array:
    fields = rule.apply(samples)
    errors = rule.errs(truth, fields["accepted"])
    stops = np.array(fields.get("stopped_at", np.zeros(len(errors))), float)
    return np.column_stack([errors & ~np.isnan(stops), stops])


def _alarms(experiment: Experiment, rule: AlarmRule, truth: Point | None) -> Fields:
    """`empirical` is the share of misses at the stated magnitudes."""
    problem, target = experiment.problem, experiment.target
    cases = [(scenario, truth or point_of(problem, scenario.signals)) for scenario in rule.scenarios]
    if truth and isinstance(target, FaultDetection):
        cases = [(Scenario("truth", {}, rule.horizon - 1, not holds(target.nominal.formula, truth)), truth)]
    used = {channel.name for channel in rule.channels}
    channels = [Channel.of(observation) for observation in problem.observations if observation.name in used]
    rates: dict[bool, list[Figure]] = {False: [], True: []}
    for case, (scenario, point) in enumerate(cases):
        if isinstance(target, FaultDetection):
            source = drawing.Source(channels, drawing.laws(problem, point), steps=1)
        else:
            source = drawing.Source(rule.channels, drawing.laws(problem, point), steps=scenario.row + 1)
        rates[scenario.is_change].append(rate(experiment.run(case, source, partial(_is_wrong, rule, scenario))))
    misses, false_alarms = (max(rates[is_change], default=(None, None)) for is_change in (True, False))
    return {"empirical": misses[0], "empirical_stderr": misses[1], "empirical_false_alarm": false_alarms[0]}


def _is_wrong(rule: AlarmRule, scenario: Scenario, samples: dict[str, Sample]) -> Array:
    streams = {}
    for channel in rule.channels:
        drawn = samples[channel.name].draws
        assert drawn is not None
        frames = drawn.reshape(len(drawn), -1, *channel.shape)[:, : scenario.row + 1]
        if scenario.shift is not None:
            frames[:, scenario.row] += scenario.shift
        streams[channel.name] = Sample(channel, True, frames)
    return np.array([(alarm is None) == scenario.is_change for alarm in rule.apply(streams)["alarm"]])

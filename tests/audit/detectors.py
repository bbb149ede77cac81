"""Random detectors of changes and of faults, and the attack on them."""

from dataclasses import replace

import numpy as np
from audit import regions, schemes
from audit.regions import Region, norm
from audit.script import Case
from audit.search import FALSE_LOWER_BOUND, exceeds, too_frequent, worst

_TRIALS = 1500


def _alarms(result, frames):
    return np.array([np.inf if row is None else row for row in result.apply(y=frames).alarm])


def change(s):
    size, horizon, false_alarm, miss = s.whole(1, 4), s.whole(3, 6), s.choose(0.02, 0.2), s.choose(0.02, 0.2)
    s.add(f"let z = {regions.declare(s, 'x', regions.space(s, size))}")
    noise = s.choose("white", "white", "uneven", "correlated", "singular", "complex")
    text, scheme = schemes.gaussian(s, "y", np.zeros((1, size)), s.whole(1, 5), noise)
    levels = [1.0]
    if noise in ("white", "uneven") and s.chance(0.5):
        levels = [1.0, s.between(1.05, 3)]
        s.add(f"signal level in box({levels[0]}, {levels[1]})")
        mean = f"{s(scheme.slope)} @ z + {s(scheme.level)}"
        text = f"{text.partition('(')[0]}({mean}, var = level * {s(np.diag(scheme.factor) ** 2)})"
    baseline, method = s.whole(1, horizon - 1), ', method = "quadratic"' * s.chance(0.3)
    options = f"horizon = {horizon}, baseline = {baseline}, false_alarm = {false_alarm}, miss = {miss}{method}"
    s.add(f"observe y ~ {text}", f"detect it: change in y with {options}")
    s.kinds.add("detect: change")

    def attack(result, rng):
        magnitude, span = result.magnitude, np.linalg.svd(scheme.slope, full_matrices=False)[0]
        if result.lower_bound is not None:
            yield from exceeds(result.lower_bound, magnitude, 0, "against the magnitude", FALSE_LOWER_BOUND)
        noisiest = span @ np.linalg.svd(span.T @ scheme.factor)[0][:, 0]
        least_clear = span @ np.linalg.svd(scheme.white(span.T))[0][:, -1]
        for level in levels:
            noisy = replace(scheme, factor=scheme.factor * np.sqrt(level), repeats=horizon)
            frames = noisy.draws(10 * rng.normal(size=size), (_TRIALS, horizon), rng)
            yield from too_frequent(_alarms(result, noisy.arranged(frames)[0]) < np.inf, false_alarm, "false alarms")
            for direction, row in [(noisiest, baseline), (least_clear, baseline), (noisiest, horizon - 1)]:
                changed = frames + magnitude * np.outer(np.arange(horizon) >= row, direction)
                yield from too_frequent(_alarms(result, noisy.arranged(changed)[0]) > row, miss, f"misses at row {row}")

    return Case(s, attack, lambda result: [result.magnitude / s.units.observation], (), s.units.observation_spread == 1)


def _real_gaussian(s, name, cloud, rows):
    return schemes.gaussian(s, name, cloud, rows, s.choose("white", "uneven", "correlated"))


def fault(s):
    """The members are the nuisance and then the fault's two entries, which a shape ties to its size."""
    times, false_alarm, miss, unit = s.whole(2, 4), s.choose(0.02, 0.2), s.choose(0.02, 0.2), s.units.target
    maker = s.choose(_real_gaussian, _real_gaussian, schemes.poisson)
    is_open = maker is _real_gaussian and s.chance(0.2)
    nuisance = (
        regions.vectors(s, 1, regions.UNBOUNDED) if is_open else regions.vectors(s, s.whole(1, 2), regions.BOUNDED)
    )
    largest = np.inf if maker is _real_gaussian and s.chance(0.6) else 30.0
    s.add("signal f in reals(2)", f"signal size in box(0, {s(largest * unit)})")
    s.add(f"let z = concat({regions.declare(s, 'x', nuisance)}, f)")
    shapes, is_floor = s.rng.uniform(0.2, 1, (s.whole(1, 2), 2)), s.chance(0.3)
    cloud = np.hstack([nuisance.members(s.rng, 200), s.rng.uniform(0, 4, (200, 2))])
    text, scheme = maker(s, "y", cloud, times)
    pattern = f"size / {s(unit)} * {s(shapes)}[k]"
    formula = f"{pattern} <= f and f <= 1.2 * {pattern}" if is_floor else f"f == {pattern}"
    s.add(f"observe y ~ {text}", "hypothesis sound: f == 0", f"hypothesis broken[k in range({len(shapes)})]: {formula}")
    rows = sorted({times - 1, s.whole(0, times - 1)})
    s.add(f"detect it: sound vs broken with false_alarm = {false_alarm}, miss = {miss}, magnitude = size, at = {rows}")
    s.kinds |= {"detect: fault", *["scheme: poisson"] * (maker is schemes.poisson)}

    def errors(result, region, row, sign, rng):
        """At the member whose mean is nearest to the wrong verdict, whether the alarm is raised by the row."""

        def margin(z):
            means = scheme.mean(z) if maker is _real_gaussian else np.round(np.maximum(scheme.mean(z), 0))
            trace = result.trace(means)
            margins = np.nan_to_num(trace.statistic - trace.threshold, nan=-1e300)[:, : row + 1].max(axis=1)
            return np.where(scheme.allows(z), sign * margins, np.nan)

        value, z = worst(region, margin, rng, rounds=5)
        return (_alarms(result, scheme.sample(z, _TRIALS, rng)[0]) <= row) == (sign > 0) if value > -np.inf else []

    def with_fault(least):
        return regions.product(nuisance, Region("", 2, 2, lambda u: least * (1 + 0.2 * is_floor * np.clip(u, 0, 1))))

    def attack(result, rng):
        yield from too_frequent(errors(result, with_fault(np.zeros(2)), times - 1, 1, rng), false_alarm, "false alarms")
        for shape, (name, magnitudes) in zip(shapes, result.magnitude.items(), strict=True):
            for row, magnitude, lower in zip(rows, magnitudes, result.lower_bound[name], strict=True):
                yield from exceeds(lower or 0, magnitude, 0, "against the magnitude", FALSE_LOWER_BOUND)
                if (size := magnitude / unit * (1 + 1e-6)) < largest:
                    yield from too_frequent(
                        errors(result, with_fault(size * shape), row, -1, rng), miss, f"{name}, row {row}"
                    )

    def figures(result):
        return np.minimum(np.ravel(list(result.magnitude.values())) / unit, min(largest, 1e6))

    may_be_empty = not scheme.allows(with_fault(np.zeros(2)).members(s.rng, 100)).any()
    may_hide = largest < np.inf or is_open or norm(scheme.slope[:, -2:]).min() == 0 or is_floor
    return Case(s, attack, figures, ("no fault can be told",) * bool(may_hide) + ("no signal",) * may_be_empty)

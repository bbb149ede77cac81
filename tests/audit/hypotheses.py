"""Random tests, and the attack on them."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from audit import regions, schemes
from audit.regions import Frame, Region, norm
from audit.script import Case, Finding, Script
from audit.search import FALSE_LOWER_BOUND, MISMATCH, exceeds, too_frequent, too_rare, worst
from scipy.special import ndtr

_TRIALS = 1500
_DRAWS = 60_000  # in one simulation


@dataclass
class Hypotheses:
    script: Script
    frame: Frame
    regions: dict[str, Region]
    floors: dict[str, float]  # the least norm of a member
    reach: float  # and the largest, for all
    observed: schemes.Observations
    close: list[tuple[str, str]]
    is_sequential: bool

    def rivals(self, name):
        return {other for other in self.regions if other != name and tuple(sorted((name, other))) not in self.close}

    def only_in(self, name, z, values):
        is_member = (norm(z) <= self.reach) & (norm(z) >= self.floors.get(name, 0))
        return self.observed.only_allowed(z, np.where(is_member, values, np.nan))

    def worst(self, name, badness, rng):
        return worst(self.regions[name], lambda z: self.only_in(name, z, badness(z)), rng)

    def as_observed(self, result):
        """The observations that the result asks for; for a sequential test, one step."""
        observed = self.observed if result.effort is None else with_effort(self.observed, result.effort)
        if self.is_sequential:
            step = math.gcd(*(each.repeats for each in observed))
            return schemes.Observations(replace(each, repeats=each.repeats // step) for each in observed)
        return observed.repeated(result.repeats or 1)

    def attack(self, result, rng):
        observed, tolerance = self.as_observed(result), self.script.units.tolerance
        if result.repeats:
            yield from exceeds(result.risk, result.wanted_risk, 0, "risk against the one asked for")
            yield from exceeds(result.repeats_lower_bound or 0, result.repeats, 0, "repeats", FALSE_LOWER_BOUND)
        if result.lower_bound is not None:
            uncapped = result.bound.get().value
            yield from exceeds(uncapped, result.risk, 1e-6 + 1e3 * tolerance, "against the risk", FALSE_LOWER_BOUND)
            yield from self._hardest(result, observed, rng)
        pairs = [(first, second) for first in self.regions for second in sorted(self.rivals(first)) if first < second]
        for first, second in [pairs[place] for place in rng.permutation(len(pairs))[:2]]:
            if (first, second) in list(result.detectors):
                yield from self._exactly(result, observed, first, second, rng)
            for name, z in self._closest(first, second, rng):
                yield from too_frequent(self._errors(result, observed, name, z, rng), result.risk, f"{name} at {z}")

    def _exactly(self, result, observed, first, second, rng):
        detector, tolerance = result.detectors[first, second], self.script.units.tolerance
        is_affine = detector.quadratic is None or not detector.quadratic.any()
        is_only = len(result.detectors) == 1 and len(self.regions) == 2 and not self.is_sequential and is_affine
        for name, sign, promised in zip((first, second), (-1, 1), detector.log_risks, strict=True):
            weights, offset = sign * detector.weights, sign * detector.offset

            def log_moment(z, sign=sign, weights=weights):
                if is_affine:
                    return observed.log_moment(weights, z)
                return quadratic_log_moment(observed, weights, sign * detector.quadratic, detector.centre, z)

            value, z = self.worst(name, log_moment, rng)
            slack = tolerance * (1 + abs(promised)) + 1e-14 * abs(offset)
            yield from exceeds(value + offset - slack, promised, 0, f"exact log-moment under {name} at {z}")
            if is_only and observed.is_gaussian and value > -np.inf:
                on_means = weights * np.concatenate([np.full(each.level.size, each.repeats) for each in observed])
                deviation = np.sqrt(observed.variance(on_means[None], z[None]))
                chance = ndtr((observed.mean(z[None]) @ on_means + offset - slack) / deviation).item()
                yield from exceeds(np.nan_to_num(chance), result.risk, 1e-7, f"exact error under {name} at {z}")
                if observed.draws < 100 and deviation > 0:
                    data = observed.sample(z, 50, rng)[0]
                    says_first = [names == [first] for names in result.apply(**data).accepted]
                    if (says_first != (detector(**data) >= 0)).any():
                        yield Finding(MISMATCH, "`apply` does not follow the sign of the detector")

    def _closest(self, first, second, rng):
        def nearness(both):
            z, other = np.split(both, 2, axis=1)
            return self.only_in(first, z, self.only_in(second, other, -self.observed.distance(z, other)))

        value, both = worst(regions.product(self.regions[first], self.regions[second]), nearness, rng, rounds=8)
        return list(zip((first, second), np.split(both, 2), strict=True)) if value > -np.inf else []

    def _errors(self, result, observed, name, z, rng):
        """Whether each simulated trial erred. A test that needs very many draws gets no trials."""
        steps = (result.repeats or 20) if self.is_sequential else 1
        if (trials := min(_TRIALS, _DRAWS // (observed.draws * steps))) < 2:
            return []
        data = observed.streams(z, trials, steps, rng) if self.is_sequential else observed.sample(z, trials, rng)[0]
        applied, rivals = result.apply(**data), self.rivals(name)
        errors = np.array([name not in names or not rivals.isdisjoint(names) for names in applied.accepted])
        if self.is_sequential and not result.repeats:
            return errors & [step is not None for step in applied.stopped_at]
        return errors

    def _hardest(self, result, observed, rng):
        """Any test, and so this one, errs that often at one of the two members behind the bound."""
        members = {name: self.frame.read(signals) for name, signals in zip(self.regions, result.hardest, strict=True)}
        for name, z in members.items():
            if excess := self.regions[name].excess:
                outside = excess(z[None]).item() / (1 + norm(z))
                yield from exceeds(
                    outside,
                    1e-6 + self.script.units.tolerance,
                    0,
                    f"the hardest signal is outside {name}",
                    FALSE_LOWER_BOUND,
                )
        is_simple = not self.script.kinds & {"scheme: subgaussian", "scheme: bounded", "test: quadratic"}
        if is_simple and len(members) == 2 and result.lower_bound > 0.01:
            errors = [self._errors(result, observed, name, z, rng) for name, z in members.items()]
            yield from too_rare(max(errors, key=sum), result.lower_bound, "errors at the hardest signals")


def quadratic_log_moment(observed, weights, quadratic, centre, z):
    """Of the one Gaussian observation: ln E exp(weights @ w + (w - centre)' quadratic (w - centre) / 2)."""
    (scheme,) = observed
    offsets, gain = scheme.mean(z) - centre, scheme.gain(z)[:, None]
    values, vectors = np.linalg.eigh(scheme.factor.T @ quadratic @ scheme.factor)
    slopes, room = (weights + offsets @ quadratic) @ scheme.factor @ vectors, 1 - gain * values
    noise = np.where(room > 0, gain * slopes**2 / room - np.log(room), np.inf).sum(axis=1)
    return scheme.repeats * (scheme.mean(z) @ weights + (np.sum(offsets @ quadratic * offsets, axis=1) + noise) / 2)


def with_effort(observed, effort):
    def under(scheme, amounts):
        if isinstance(scheme, schemes.Poisson):
            return replace(scheme, slope=scheme.slope * amounts[:, None], level=scheme.level * amounts)
        return replace(scheme, factor=scheme.factor / np.sqrt(np.where(amounts > 0, amounts, 1e-12))[:, None])

    return schemes.Observations(itertools.starmap(under, observed.split(effort)))


def _figures(result):
    log_risk = result.log_risk if not result.repeats else result.log_detector_risk
    return [max(log_risk, -10.0)] if not result.repeats else [np.log(result.repeats + 500)]


def _uneven(s, name, cloud, rows):
    return schemes.gaussian(s, name, cloud, rows, s.choose("white", "uneven"))


def hypothesis_test(s):
    kind = s.choose("plain", "plain", "plain", "repeats", "sequential", "effort", "quadratic")
    size, count = s.whole(1, 3 - (kind == "quadratic")), s.choose(2, 2, 2, 2 if kind == "quadratic" else s.whole(3, 4))
    frame, is_open = Frame.of(s, "x", size), kind != "quadratic" and s.chance(0.25)
    s.add(f"signal x in reals({size})", f"let z = {frame.member(s)}")
    found, floors, direction = {}, {}, s.rotation(size)[0] * s.between(2, 7)
    for place in range(count):
        region = regions.vectors(s, size, regions.UNBOUNDED if is_open and s.chance(0.5) else regions.BOUNDED)
        found[f"H{place}"] = regions.shifted(s, region, place * direction + s.rng.normal(size=size) / 2)
    if kind == "quadratic" and s.chance(0.5):
        found["H1"], floors["H1"] = (
            regions.body(f"ball({size}, radius = {s(8 * s.units.signal)})", size, lambda y: norm(y) / 8),
            s.between(2, 7),
        )
    for name, region in found.items():
        s.add(
            f"hypothesis {name}: {frame.lies_in(s, region)}"
            + (f" and norm(z) >= {floors[name]}" if name in floors else "")
        )
    clouds = [region.members(s.rng, 150) for region in found.values()]
    reach = max(np.quantile(norm(cloud), 0.5) for cloud in clouds) * 1.1 if s.chance(0.2) and not floors else np.inf
    s.add(*[f"assume norm(z) <= {reach}"] * bool(reach < np.inf))
    makers = {"effort": (_uneven, schemes.poisson), "quadratic": (schemes.varying, schemes.gaussian)}.get(
        kind, schemes.EVERY
    )
    is_bounded = all(region.is_bounded for region in found.values())
    cloud = np.vstack([cloud[norm(cloud) <= max(2 * norm(cloud).min(), 12)] for cloud in clouds])
    makers = makers if is_bounded else [maker for maker in makers if maker is not schemes.varying]
    observed = schemes.observe(s, cloud, makers, may_vary_repeats=kind != "sequential", most=1 + (kind != "quadratic"))
    close = [(f"H{k}", f"H{k + 1}") for k in range(count - 1) if count > 2 and s.chance(0.4)]
    options = [f"close = [{', '.join(f'[{a}, {b}]' for a, b in close)}]"] * bool(close)
    options += [f"risk = {s.choose(0.3, 0.1, 0.01)}"] * (kind in ("repeats", "sequential"))
    options += ["sequential = true"] * (kind == "sequential") + ['detector = "quadratic"'] * (kind == "quadratic")
    options += [f"effort = {s.between(1, 10)} * simplex({sum(each.level.size for each in observed)})"] * (
        kind == "effort"
    )
    s.add(f"test it: {' vs '.join(found)}" + f" with {', '.join(options)}" * bool(options))
    s.kinds |= {
        f"test: {kind}",
        f"test: {'two' if count == 2 else 'several'} hypotheses",
        *["test: closeness"] * bool(close),
    }
    test = Hypotheses(s, frame, found, floors, reach, observed, close, kind == "sequential")
    may_be_empty = any(
        np.isnan(test.only_in(name, cloud, 1.0)).all() for name, cloud in zip(found, clouds, strict=True)
    )
    return Case(
        s, test.attack, _figures, ("no signal",) * may_be_empty + ("unknown and singular",) * (kind == "quadratic")
    )

"""Random estimates, and the attack on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from audit import regions, schemes
from audit.regions import Region, norm
from audit.script import Case, Finding, Script
from audit.search import FALSE_LOWER_BOUND, MISMATCH, exceeds, surely_above, too_frequent, worst
from scipy.special import ndtr, softmax

_TRIALS = 2000
_RIVAL_MARGIN = 0.15  # the rival's risk is simulated, and at some members only


@dataclass
class Estimate:
    script: Script
    region: Region
    observed: schemes.Observations
    truth: Callable  # the target's real coordinates, for each member
    loss: str = "l2"
    confidence: float | None = None
    is_complex: bool = False
    own: tuple | None = None  # the user's weights and offset

    def size(self, errors):
        if self.loss == "nuclear":
            return regions.singular_values(errors).sum(axis=1)
        moduli = np.hypot(*np.split(errors, 2, axis=1)) if self.is_complex else errors
        return norm(moduli, {"l2": 2, "l1": 1, "linf": np.inf}[self.loss])

    def coordinates(self, values):
        rows = np.reshape(values, (len(values), -1))
        return np.hstack([rows.real, rows.imag]) if self.is_complex else rows

    def worst(self, badness, rng):
        return worst(self.region, lambda z: self.observed.only_allowed(z, badness(z)), rng)

    def attack(self, result, rng):
        yield from self._linear(result, rng) if hasattr(result, "weights") else self._nonlinear(result, rng)
        yield from self._lower_bound(result, rng)

    def case(self):
        case = Case(self.script, self.attack, lambda result: [result.risk / self.script.units.target])
        # A vector's radius is worked out from a design for the mean square, whose optimum need not be unique.
        is_indirect = self.confidence and not self.script.kinds & {"estimate: scalar", "estimate: ratio"}
        return replace(case, agreement=0.03) if is_indirect else case

    @property
    def _floor(self):
        """Errors below this are the audit's own rounding."""
        return self.script.units.target * (1e-10 + 1e-13 * self.script.units.shift)

    def _linear(self, result, rng):
        weights, offset, observed = np.atleast_2d(result.weights), result.offset, self.observed
        risk, tolerance = result.risk + self._floor, self.script.units.tolerance
        if self.own and not np.allclose(weights, self.own[0], rtol=1e-9, atol=0):
            yield Finding(MISMATCH, "the weights certified are not the user's")

        def bias(z):
            return observed.mean(z) @ weights.T + offset - self.truth(z)

        square, z = self.worst(lambda z: self.size(bias(z)) ** 2 + observed.variance(weights, z), rng)
        if square == -np.inf:
            return
        if not self.confidence and (self.loss == "l2" or len(weights) == 1):
            yield from exceeds(np.sqrt(max(square, 0)), risk, tolerance, f"exact RMSE at {z}")
        elif len(weights) == 1 and observed.is_gaussian:

            def miss(z):
                deviation, error, radius = np.sqrt(observed.variance(weights, z)), bias(z)[:, 0], risk * (1 + tolerance)
                return ndtr((error - radius) / deviation) + ndtr((-error - radius) / deviation)

            chance, z = self.worst(miss, rng)
            yield from exceeds(chance, 1 - self.confidence, 1e-7, f"exact chance of a miss at {z}")
        data, means = observed.sample(z, _TRIALS, rng)
        values = self.coordinates(result.apply(**data).value)
        rounding = 1e-12 * (abs(means) @ abs(weights.T) + abs(offset))
        if not (abs(values - means @ weights.T - offset) <= rounding + 1e-9 * risk).all():
            yield Finding(MISMATCH, "`apply` is not `weights @ y + offset`")
        errors = self.size(values - self.truth(z[None]))
        if self.confidence:
            yield from too_frequent(errors > risk * (1 + tolerance), 1 - self.confidence, f"radius at {z}")
        else:
            yield from exceeds(surely_above(errors**2), risk**2, 2 * tolerance, f"simulated squared loss at {z}")

    def _nonlinear(self, result, rng):
        trials = 4 if result.method == "polyhedral" else _TRIALS // 2
        direction = rng.normal(size=self.truth(self.region.members(rng, 1)).shape[1])
        inner = self.region.members(rng, 3)
        ends = [self.worst(lambda z, way=way: self.truth(z) @ way, rng) for way in (direction, -direction)]
        members = [z for value, z in ends if value > -np.inf] + list(inner[self.observed.only_allowed(inner, 1) == 1])
        reach, misses = result.risk * (1 + self.script.units.tolerance) + self._floor, []
        for z in members:
            applied, truth = result.apply(**self.observed.sample(z, trials, rng)[0]), self.truth(z[None])
            errors = self.size(self.coordinates(applied.value) - truth) > reach
            if truth.size == 1 and result.method != "polyhedral":
                low, high = applied.interval.T
                slack = reach - result.risk
                errors |= (truth.item() < low - slack) | (truth.item() > high + slack)
            yield from too_frequent(errors, 1 - self.confidence, f"{result.method} at {z}")
            misses.extend(errors)
        yield from too_frequent(misses, 1 - self.confidence, f"{result.method} over all members")

    def _lower_bound(self, result, rng):
        if (lower := result.lower_bound) is None:
            return
        uncapped = result.bound.get().value
        yield from exceeds(uncapped, result.risk + self._floor, 1e-6, "lower bound against risk", FALSE_LOWER_BOUND)
        if lower > self._floor and self._has_rival() and (achieved := self._rival(rng)) is not None:
            what = f"{result.lower_bound_method} against a Bayes estimate"
            yield from exceeds(lower, achieved, _RIVAL_MARGIN, what, FALSE_LOWER_BOUND)

    def _has_rival(self):
        def has_density(each):
            if isinstance(each, schemes.Gaussian):
                return not each.tilt.any() and len(set(each.factor.shape)) == 1
            return getattr(each, "is_category", True)

        is_plain = not any(kind in self.script.kinds for kind in ("scheme: subgaussian", "scheme: bounded"))
        return is_plain and self.region.is_bounded and self.region.size <= 2 and all(map(has_density, self.observed))

    def _rival(self, rng):
        """The risk of the posterior mean, for a prior that is raised where it errs most."""
        members = self.region.members(rng, 400)
        members = members[self.observed.only_allowed(members, 1) == 1]
        if not len(members):
            return None
        support, gaps = [members[0]], norm(members - members[0])
        while len(support) < 16 and gaps.max() > 0:
            support.append(members[gaps.argmax()])
            gaps = np.minimum(gaps, norm(members - support[-1]))
        support = np.array(support)
        truths, log_prior = self.truth(support), np.zeros(len(support))

        def likelihoods(z, trials):
            return self.observed.log_likelihood(self.observed.sample(z, trials, rng)[1], support)

        def errors(likelihood, truth):
            return self.size(softmax(likelihood + log_prior, axis=1) @ truths - truth)

        training = np.vstack([likelihoods(z, 60) for z in support])
        for _ in range(10):
            risks = (errors(training, np.repeat(truths, 60, axis=0)) ** 2).reshape(-1, 60).mean(axis=1)
            log_prior += 1.5 * risks / max(risks.max(), 1e-300)
        _, biased = self.worst(
            lambda z: errors(self.observed.log_likelihood(self.observed.mean(z), support), self.truth(z)), rng
        )
        found = [errors(likelihoods(z, 300), self.truth(z[None])) for z in [*support, *members[:4], biased]]
        if self.confidence:
            return np.quantile(found, self.confidence, axis=1, method="higher").max()
        # Between separate pieces the risk may come from errors too rare to be drawn.
        unseen = 0.0 if self.region.is_convex else 0.25 * self.size(truths - truths[0]).max()
        return max(np.sqrt(np.mean(np.square(found), axis=1).max()), unseen)


def _target(s, size, rows):
    slope = np.eye(size) if rows == size and s.chance(0.6) else s.matrix(rows, size)
    return s.units.target * slope, s.units.target * (s.rng.normal(size=rows) * s.chance(0.2) + s.shifts(rows))


def _setting(s, makers, may_be_unbounded=True):
    region = regions.signals(s, may_be_unbounded)
    cloud = region.members(s.rng, 300)
    if region.is_bounded:
        return region, cloud, schemes.observe(s, cloud, makers)
    return region, cloud, schemes.observe(s, cloud, schemes.KNOWN_NOISE, region.size)


def _own_weights(s, observed, slope, level, is_bounded):
    """Least squares, which a bounded set lets the user spoil."""
    seen = np.vstack([each.slope for each in observed])
    sizes = np.where(norm(seen) > 0, norm(seen), np.inf)
    weights = slope @ np.linalg.pinv(seen / sizes[:, None]) / sizes
    weights = weights * (s.rng.uniform(0.5, 1.1, weights.shape) if is_bounded else 1)
    return weights, level - weights @ np.concatenate([each.level for each in observed])


def _finish(s, expression, options):
    stated = ", ".join(f"{name} = {value!r}".replace("'", '"') for name, value in options.items() if value)
    s.add(f"estimate it: {expression}" + f" with {stated}" * bool(stated))


class _Name(str):
    __repr__ = str.__str__


def affine(s, is_scalar):
    is_polyhedral = not is_scalar and s.chance(0.12)
    region, _, observed = _setting(s, schemes.KNOWN_NOISE if is_polyhedral else schemes.EVERY)
    loss = "l2" if is_scalar else s.choose("l2", "l2", "l2", "l1", "linf", "nuclear")
    is_complex = not is_scalar and loss != "nuclear" and s.chance(0.08)
    rows = 1 if is_scalar else 4 if loss == "nuclear" or is_complex else s.choose(max(region.size, 2), s.whole(2, 3))
    slope, level = _target(s, region.size, rows)
    expression = f"{s(slope[0] if is_scalar else slope)} @ z + {s(level[0] if is_scalar else level)}"
    if is_complex:
        expression = f"{s(slope[:2] + 1j * slope[2:])} @ z + {s(level[:2] + 1j * level[2:])}"
    confidence = s.choose(0.6, 0.9, 0.95, 0.999) if is_polyhedral or s.chance(0.5 if is_scalar else 0.3) else None
    options, own = (
        {"loss": loss * (not is_scalar), "confidence": confidence, "method": "polyhedral" * is_polyhedral},
        None,
    )
    if s.chance(0.15) and not (is_polyhedral or is_complex or "scheme: complex noise" in s.kinds):
        own = _own_weights(s, observed, slope, level, region.is_bounded)
        options |= {"weights": _Name(s(own[0])), "offset": _Name(s(own[1]))}
    _finish(s, f"reshape({expression}, 2, 2)" if loss == "nuclear" else expression, options)
    s.kinds |= {
        f"estimate: {'scalar' if is_scalar else loss}",
        f"estimate: {'radius' if confidence else 'mean square'}",
    }
    extras = {"polyhedral": is_polyhedral, "complex": is_complex, "user's weights": own}
    s.kinds |= {f"estimate: {name}" for name, holds in extras.items() if holds}
    return Estimate(s, region, observed, lambda z: z @ slope.T + level, loss, confidence, is_complex, own).case()


def vector(s):
    return affine(s, False)


def scalar(s):
    return affine(s, True)


def ratio(s):
    region, _, observed = _setting(s, schemes.EVERY, may_be_unbounded=False)
    slope, level = _target(s, region.size, 1)
    below, method = s.rng.normal(size=region.size), s.choose(None, "bins", "bisection")
    method = method if region.is_convex and "set: flat" not in s.kinds else "bisection"  # their bins take seconds
    below *= (
        0.5 / max(worst(region, lambda z: abs(z @ below), s.rng, rounds=8)[0], 0.1) * (method is None or s.chance(0.6))
    )
    confidence, expression = s.choose(0.6, 0.9, 0.99), f"{s(slope[0])} @ z + {s(level[0] * (not below.any()))}"
    level *= not below.any()
    if below.any():
        expression = f"({expression}) / (1 + {s(below)} @ z)"
    _finish(s, expression, {"confidence": confidence, "method": method})
    s.kinds |= {f"estimate: {'ratio' if below.any() else 'scalar'}", f"estimate: {method or 'ratio'}"}
    truth = lambda z: (z @ slope.T + level) / (1 + z @ below)[:, None]  # noqa: E731
    return Estimate(s, region, observed, truth, confidence=confidence).case()

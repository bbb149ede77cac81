"""Random fits, whose objective is recomputed and then searched for a lower value."""

import numpy as np
from audit import regions
from audit.regions import Frame, norm
from audit.script import Case, Finding
from audit.search import MISMATCH, exceeds, worst
from scipy.special import expit, gammaln, log_softmax, softmax, xlogy


def _gaussian(s, values):
    rows = values.size
    factor = s.choose(np.diag(s.between(0.3, 2, rows)), s.matrix(rows, rows))
    scales = s.scales(s.units.observation, s.units.observation_spread, rows)
    y = values + factor @ s.rng.normal(size=rows)
    constant = rows / 2 * np.log(2 * np.pi) + np.linalg.slogdet(factor)[1] + np.log(scales).sum()
    text = f"gaussian({s(scales)} * e, cov = {s(np.outer(scales, scales) * (factor @ factor.T))})"
    return text, scales * y, lambda e: norm(np.linalg.solve(factor, (y - e).T).T) ** 2 / 2 + constant


def _poisson_loss(y, rates):
    return np.where(rates >= -1e-7, rates - xlogy(y, abs(rates)) + gammaln(y + 1), np.nan).sum(axis=1)


def _poisson(s, values):
    level = 1 - values.min()
    y = s.rng.poisson(values + level)
    return f"poisson(e + {level})", y, lambda e: _poisson_loss(y, e + level)


def _log_poisson(s, values):
    y = s.rng.poisson(np.exp(values))
    return "poisson(log = e)", y, lambda e: _poisson_loss(y, np.exp(e))


def _logistic(s, values):
    y = 1 * (s.rng.random(values.size) < expit(values))
    return "bernoulli(logit = e)", y, lambda e: np.sum(np.logaddexp(0, e) - y * e, axis=1)


def _softmax(s, values):
    y = np.array([s.rng.choice(2, p=row) for row in softmax(values.reshape(-1, 2), axis=1)])

    def loss(e):
        return -log_softmax(e.reshape(len(e), -1, 2), axis=2)[:, np.arange(y.size), y].sum(axis=1)

    return "discrete(logits = reshape(e, -1, 2))", y, loss


def _distance(s, values):
    p, y = s.choose(1, 1.5, 2, np.inf), values + s.rng.normal(size=values.size)
    s.kinds.add("fit: minimize")
    return f"norm(y - e, p = {p})", y, lambda e: norm(y - e, p)


def fit(s):
    size, rows = s.whole(1, 3), 2 * s.whole(1, 6)
    region, frame = regions.vectors(s, size, regions.MEASURABLE), Frame.of(s, "x", size)
    s.add(f"signal x in reals({size})", f"assume {frame.lies_in(s, region)}", f"let z = {frame.member(s)}")
    slope, members = s.matrix(rows, size, 1.0), region.members(s.rng, 20)
    s.add(f"let e = {s(slope)} @ z")
    maker = s.choose(_gaussian, _gaussian, _poisson, _log_poisson, _logistic, _softmax, _distance)
    text, data, loss = maker(s, slope @ members[norm(members).argmin()])
    weight, p = s.between(0.05, 3) * s.chance(0.5), s.choose(1, 2, np.inf, "squares")
    penalty = f" with penalty = {weight} * " + ("sum_squares(z)" if p == "squares" else f"norm(z, p = {p})")
    scheme, goal = ("gaussian(e, sigma = 1)", f"minimize {text}") if maker is _distance else (text, "likelihood")
    s.add(f"observe y ~ {scheme}", f"data y = {s(data)}", f"fit it: {goal}" + penalty * bool(weight))
    s.kinds |= {f"fit: {maker.__name__.strip('_')}", *["fit: penalty"] * bool(weight)} - {"fit: distance"}

    def objective(z):
        return loss(z @ slope.T) + weight * (norm(z) ** 2 if p == "squares" else norm(z, p))

    def attack(result, rng):
        z = frame.read(result.value)[None]
        yield from exceeds(
            region.excess(z).item(), (1e-6 + s.units.tolerance) * (1 + norm(z).item()), 0, "the fit is outside its set"
        )
        if not np.isclose(objective(z).item(), result.objective, rtol=1e-6, atol=1e-6):
            yield Finding(MISMATCH, f"the objective is {objective(z).item()}, not {result.objective}")
        least, better = worst(region, lambda z: -objective(z), rng)
        slack = (result.solver_gap + 1e-6) * max(abs(result.objective), 1)
        yield from exceeds(result.objective - slack, -least, 0, f"a lower objective at {better}")

    may_not_exist = not (region.is_bounded or weight) and maker in (_log_poisson, _logistic, _softmax)
    return Case(
        s,
        attack,
        lambda result: np.diff(objective(np.array([np.zeros(size), frame.read(result.value)]))),
        ("exist", "separat", "minim") * may_not_exist,
    )

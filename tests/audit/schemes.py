"""Random observations of `z`, each as model text and as plain distributions.

Where a scheme allows many distributions, the audit takes one of them. Members come one a row.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, xlogy

import infsup


@dataclass(frozen=True, eq=False, kw_only=True)
class Scheme:
    name: str
    slope: np.ndarray
    level: np.ndarray
    repeats: int | np.ndarray = 1
    is_normal = False

    def mean(self, z):
        return z @ self.slope.T + self.level

    def arranged(self, draws):
        """Data for `apply`, and their mean features, from (trials, repeats, features)."""
        return (draws[:, 0] if self.repeats == 1 else draws), draws.mean(axis=1)

    def sample(self, z, trials, rng):
        return self.arranged(self.draws(z, (trials, self.repeats), rng))


@dataclass(frozen=True, eq=False, kw_only=True)
class Gaussian(Scheme):
    """The noise is `factor` times white noise, and its variance is multiplied by `1 + tilt @ z`."""

    factor: np.ndarray
    tilt: np.ndarray
    is_complex: bool = False
    is_normal: bool = True  # otherwise the white noise is signs

    def gain(self, z):
        return 1 + z @ self.tilt

    def allows(self, z):
        return self.gain(z) >= 0

    def variance(self, weights, z):
        return np.sum((weights @ self.factor) ** 2) * self.gain(z) / self.repeats

    def log_moment(self, weights, z):
        return self.repeats * (self.mean(z) @ weights + np.sum((weights @ self.factor) ** 2) * self.gain(z) / 2)

    def draws(self, z, shape, rng):
        white = rng.normal(size=(*shape, self.factor.shape[1]))
        return self.mean(z) + np.sqrt(self.gain(z)) * (white if self.is_normal else np.sign(white)) @ self.factor.T

    def arranged(self, draws):
        data, means = super().arranged(draws)
        half = means.shape[1] // 2
        return (data[..., :half] + 1j * data[..., half:] if self.is_complex else data), means

    def white(self, values):
        sizes = np.linalg.norm(self.factor, axis=1)
        sizes = np.where(sizes > 0, sizes, np.inf)
        return values / sizes @ np.linalg.pinv(self.factor / sizes[:, None]).T

    def distance(self, z, other):
        """Minus the logarithm of the affinity, where the noise is fixed and not singular."""
        gap = np.sum(self.white((z - other) @ self.slope.T) ** 2, axis=1)
        total, count = self.gain(z) + self.gain(other), self.factor.shape[1]
        return self.repeats * (gap / total / 4 + count / 4 * np.log(total**2 / (4 * self.gain(z) * self.gain(other))))

    def log_likelihood(self, means, z):
        centres = self.white(z @ self.slope.T)
        return self.repeats * (self.white(means - self.level) @ centres.T - np.sum(centres**2, axis=1) / 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Poisson(Scheme):
    def allows(self, z):
        return (self.mean(z) >= 0).all(axis=-1)

    def variance(self, weights, z):
        return self.mean(z) @ np.sum(weights**2, axis=0) / self.repeats

    def log_moment(self, weights, z):
        return self.repeats * self.mean(z) @ np.expm1(weights)

    def draws(self, z, shape, rng):
        return rng.poisson(np.maximum(self.mean(z), 0), (*shape, self.level.size))

    def distance(self, z, other):
        return self.repeats * np.sum((np.sqrt(self.mean(z)) - np.sqrt(self.mean(other))) ** 2, axis=1) / 2

    def log_likelihood(self, means, z):
        return self.repeats * (means @ np.log(self.mean(z) + 1e-300).T - self.mean(z).sum(axis=1))


@dataclass(frozen=True, eq=False, kw_only=True)
class Bernoulli(Scheme):
    def allows(self, z):
        return (abs(self.mean(z) - 0.5) <= 0.5).all(axis=-1)

    def variance(self, weights, z):
        return self.mean(z) * (1 - self.mean(z)) / self.repeats @ np.sum(weights**2, axis=0)

    def log_moment(self, weights, z):
        return np.sum(self.repeats * np.logaddexp(np.log1p(-self.mean(z)), np.log(self.mean(z)) + weights), axis=1)

    def draws(self, z, shape, rng):
        return 1 * (rng.random((*shape, self.level.size)) < self.mean(z))

    def sample(self, z, trials, rng):
        successes = rng.binomial(self.repeats, np.clip(self.mean(z), 0, 1), (trials, self.level.size))
        return infsup.counts(successes), successes / self.repeats

    def distance(self, z, other):
        p, q = self.mean(z), self.mean(other)
        return -np.sum(self.repeats * np.log(np.sqrt(p * q) + np.sqrt((1 - p) * (1 - q))), axis=1)

    def log_likelihood(self, means, z):
        p = self.mean(z)
        return np.sum(self.repeats * (xlogy(means[:, None], p) + xlogy(1 - means[:, None], 1 - p)), axis=2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Finite(Scheme):
    """A distribution on the rows of `atoms`. With `is_category` the data are the rows' numbers."""

    atoms: np.ndarray
    chances: object
    is_category: bool = False

    def allows(self, z):
        return (self.chances(z) >= 0).all(axis=-1)

    def variance(self, weights, z):
        values, chances = (self.atoms - self.atoms.mean(axis=0)) @ weights.T, self.chances(z)
        return (chances @ np.sum(values**2, axis=1) - np.sum((chances @ values) ** 2, axis=1)) / self.repeats

    def log_moment(self, weights, z):
        return self.repeats * logsumexp(np.log(self.chances(z)) + self.atoms @ weights, axis=1)

    def draws(self, z, shape, rng):
        picks = np.searchsorted(np.cumsum(self.chances(z[None])[0])[:-1], rng.random(shape))
        return picks if self.is_category else self.atoms[picks]

    def arranged(self, draws):
        data, means = super().arranged(draws)
        return data, self.atoms[draws].mean(axis=1) if self.is_category else means

    def distance(self, z, other):
        return -self.repeats * np.log(np.sqrt(self.chances(z) * self.chances(other)).sum(axis=1))

    def log_likelihood(self, means, z):
        return self.repeats * means @ np.log(self.chances(z) + 1e-300).T


def _affine(s, slope, level):
    return f"{s(slope)} @ z + {s(level)}"


def _design(s, rows, columns):
    slope = s.matrix(rows, columns, 1.0)
    return np.eye(rows, columns) * s.between(0.3, 2, columns) if s.chance(0.2) else slope


def _spanning(s, cloud, rows):
    """An affine map of the members into [0, 1], which they may fill, or pass so that the scheme cuts the set."""
    slope = _design(s, rows, cloud.shape[1])
    sizes = np.linalg.norm(cloud, axis=1)
    values = cloud[sizes <= max(2 * sizes.min(), 15)] @ slope.T
    low, width = values.min(axis=0), np.maximum(np.ptp(values, axis=0), 0.1)
    may_cut = (abs((values - low) / width - 0.5) < 0.4).all(axis=1).sum() > 10
    margin = s.choose(0.3, 0.3, 0.05, 1e-6, -0.05 if may_cut else 0.1)
    return slope / (width * (1 + 2 * margin))[:, None], (margin - low / width) / (1 + 2 * margin)


def gaussian(s, name, cloud, rows, noise=None, is_varying=False):
    noise = noise or s.choose("white", "white", "uneven", "correlated", "precision", "singular", "collinear", "complex")
    family, is_complex = s.choose("gaussian", "gaussian", "gaussian", "subgaussian"), noise == "complex"
    s.kinds |= {f"scheme: {family}", f"scheme: {noise} noise"}
    spread = 1.0 if noise in ("white", "complex") else s.units.observation_spread
    size, tilt, rows = s.between(0.03, 3), np.zeros(cloud.shape[1]), rows + (rows % 2) * is_complex
    scales = s.scales(s.units.observation, spread, rows)
    slope, level = _design(s, rows, cloud.shape[1]), s.rng.normal(size=rows) * s.chance(0.3) + s.shifts(rows)
    slope = slope + 0.1 * is_complex
    slope, level, factor = scales[:, None] * slope, scales * level, np.eye(rows)
    if noise == "uneven":
        factor = np.diag(s.between(0.3, 2, rows))
    elif noise in ("correlated", "precision"):
        factor = s.matrix(rows, rows, 0.5)
    elif noise == "singular":
        factor = s.choose(s.matrix(rows, max(rows - 1, 1)), np.eye(rows, max(rows - 1, 1)))
    elif noise == "collinear":  # the signals move the mean only as the noise can
        rows, scales = rows + 1, np.append(scales, s.units.observation)
        total = np.vstack([np.eye(rows - 1), s.choose(np.ones(rows - 1), s.rng.normal(size=rows - 1))])
        slope, level = scales[:, None] * total @ (slope / scales[:-1, None]), np.append(level, 0.0)
        factor = total * s.between(0.3, 2, rows - 1)
    unscaled = factor @ factor.T * size**2
    factor, mean = scales[:, None] * factor * size, _affine(s, slope, level)
    if is_complex:
        half = rows // 2
        mean = _affine(s, slope[:half] + 1j * slope[half:], level[:half] + 1j * level[half:])
        stated = f"sigma = {s(factor[0, 0] * np.sqrt(2))}"
    elif noise == "white":
        stated = f"sigma = {s(factor[0, 0])}"
    elif noise == "uneven" and not is_varying:
        stated = s.choose(f"sigma = {s(np.diag(factor))}", f"var = {s(np.diag(factor) ** 2)}")
    elif is_varying:
        s.kinds.add("scheme: varying noise")
        tilt = s.rng.normal(size=tilt.size)
        tilt *= 0.7 / max(abs(cloud @ tilt).max(), 0.1)
        stated = f"var = {s(np.diag(factor) ** 2)}" if noise == "uneven" else f"cov = {s(factor @ factor.T)}"
        stated += f" * (1 + {s(tilt)} @ z)"
    elif noise == "precision":
        inverse = np.linalg.inv(unscaled)
        stated = f"precision = {s((inverse + inverse.T) / 2 / np.outer(scales, scales))}"
    else:
        stated = f"cov = {s(factor @ factor.T)}"
    fields = {"is_complex": is_complex, "is_normal": family == "gaussian" or s.chance(0.5)}
    return f"{family}({mean}, {stated})", Gaussian(
        name=name, slope=slope, level=level, factor=factor, tilt=tilt, **fields
    )


def varying(s, name, cloud, rows):
    return gaussian(s, name, cloud, rows, s.choose("uneven", "uneven", "correlated", "collinear"), is_varying=True)


def poisson(s, name, cloud, rows):
    exposure = s.choose(1.0, 1.0, 1.0, 1e6) * s.between(0.5, 300)
    slope, level = (exposure * each for each in _spanning(s, cloud, rows))
    return f"poisson({_affine(s, slope, level)})", Poisson(name=name, slope=slope, level=level)


def bernoulli(s, name, cloud, rows):
    slope, level = _spanning(s, cloud, rows)
    return f"bernoulli({_affine(s, slope, level)})", Bernoulli(name=name, slope=slope, level=level)


def discrete(s, name, cloud, rows):
    slope, level = (each / rows for each in _spanning(s, cloud, rows))
    slope, level = np.vstack([slope, -slope.sum(axis=0)]), np.append(level, 1 - level.sum())
    fields = {"atoms": np.eye(rows + 1), "chances": lambda z: z @ slope.T + level, "is_category": True}
    return f"discrete({_affine(s, slope, level)})", Finite(name=name, slope=slope, level=level, **fields)


def bounded(s, name, cloud, rows):
    """The draws are corners of a cube, whose entries are independent or rise together."""
    rows = min(rows, 3)
    (slope, level), is_linked, is_round = _spanning(s, cloud, rows), s.chance(0.5), s.chance(0.3)
    corners = np.array(list(itertools.product([0.0, 1.0], repeat=rows)))
    scales = s.scales(s.units.observation, s.units.observation_spread, rows) * s.between(0.5, 2, rows)
    low = scales * (s.rng.normal(size=rows) + s.shifts(rows))

    def chances(z):
        p = (z @ slope.T + level)[:, None]
        if is_linked:
            found = np.maximum(np.where(corners, p, 1).min(axis=2) - np.where(corners, 0, p).max(axis=2), 0)
        else:
            found = np.where(corners, p, 1 - p).prod(axis=2)
        return np.where((abs(p - 0.5) <= 0.5).all(axis=2), found, -1.0)

    support = f"box({s(low)}, {s(low + scales)})"
    if is_round:
        support = f"{s(scales)} * ball({rows}, radius = {np.sqrt(rows) / 2}) + {s(low + scales / 2)}"
    fields = {"slope": scales[:, None] * slope, "level": low + scales * level}
    text = f"bounded({_affine(s, *fields.values())}, support = {support})"
    return text, Finite(name=name, atoms=low + scales * corners, chances=chances, **fields)


KNOWN_NOISE = (gaussian,)
EVERY = (gaussian, gaussian, gaussian, gaussian, varying, poisson, poisson, bernoulli, discrete, bounded)


class Observations(tuple):
    """Independent schemes, which weights read end to end."""

    def split(self, weights):
        ends = np.cumsum([each.level.size for each in self])
        return zip(self, np.split(weights, ends[:-1], axis=-1), strict=True)

    def only_allowed(self, z, values):
        return np.where(np.all([each.allows(z) for each in self], axis=0), values, np.nan)

    def mean(self, z):
        return np.hstack([each.mean(z) for each in self])

    def variance(self, weights, z):
        return sum(each.variance(part, z) for each, part in self.split(weights))

    def log_moment(self, weights, z):
        return sum(each.log_moment(part, z) for each, part in self.split(weights))

    def distance(self, z, other):
        return sum(each.distance(z, other) for each in self)

    def log_likelihood(self, means, z):
        return sum(each.log_likelihood(part, z) for each, part in self.split(means))

    def sample(self, z, trials, rng):
        drawn = {each.name: each.sample(z, trials, rng) for each in self}
        return {name: data for name, (data, _) in drawn.items()}, np.hstack([means for _, means in drawn.values()])

    def streams(self, z, trials, steps, rng):
        """Single draws, always with an axis for time."""
        drawn = {each: each.draws(z, (trials, steps * each.repeats), rng) for each in self}
        return {each.name: replace(each, repeats=None).arranged(draws)[0] for each, draws in drawn.items()}

    def repeated(self, times):
        return Observations(replace(each, repeats=each.repeats * times) for each in self)

    @property
    def draws(self):
        return int(sum(np.max(each.repeats) for each in self))

    @property
    def is_gaussian(self):
        """Whether the normal distribution is among those that each scheme allows."""
        return all(isinstance(each, Gaussian) for each in self)


def observe(s, cloud, makers, least_rows=1, may_vary_repeats=True, most=2):
    found = []
    for name in ("y", "v")[: min(1 + s.chance(0.2), most)]:
        maker = s.choose(*makers)
        rows = s.whole(1, 2) if found else s.whole(least_rows, max(least_rows, cloud.shape[1] + 1))
        text, scheme = maker(s, name, cloud, rows)
        repeats = s.whole(2, 40) if isinstance(scheme, Bernoulli | Finite) else s.whole(2, 5) if s.chance(0.25) else 1
        if maker is bernoulli and may_vary_repeats and s.chance(0.4):
            repeats = s.rng.integers(1, 200, scheme.level.size)
        s.add(f"observe {name} ~ {text}" + (f" repeat {s(repeats)}" if np.any(repeats != 1) else ""))
        s.kinds |= {f"scheme: {maker.__name__}"} - {"scheme: gaussian", "scheme: varying", "scheme: _uneven"}
        s.kinds |= {
            kind for kind, holds in [("scheme: product", found), ("scheme: repeats", np.any(repeats != 1))] if holds
        }
        found.append(replace(scheme, repeats=repeats))
    return Observations(found)

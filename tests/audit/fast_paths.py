"""Estimates that separate by coordinate or by frequency, each also written with dense matrices in a turned basis."""

import numpy as np
from audit import regions, schemes
from audit.estimates import Estimate
from audit.regions import norm


def _finish(s, region, is_dense, spelt, matrices):
    """`spelt` and `matrices` give the set's formula on `z`, the mean and the target."""
    (formula, mean, target), (seen, wanted) = spelt, matrices
    sigma, turn = s.between(0.02, 3) * s.units.observation, s.rotation(region.size)
    s.add(f"signal x in reals({region.size})", f"let z = {f'{s(turn)} @ x' if is_dense else 'x'} / {s(s.units.signal)}")
    s.add(f"assume {formula}", f"observe y ~ gaussian({s(s.units.observation)} * ({mean}), sigma = {s(sigma)})")
    s.add(f"estimate it: {s(s.units.target)} * ({target})")
    fields = {"slope": s.units.observation * seen, "level": np.zeros(len(seen)), "factor": sigma * np.eye(len(seen))}
    observed = schemes.Observations([schemes.Gaussian(name="y", tilt=np.zeros(region.size), **fields)])
    return Estimate(s, region, observed, lambda z: s.units.target * z @ wanted.T).case()


def separable(s, is_dense=False):
    size = s.whole(2, 5)
    seen, wanted = (s.between(0.1, 3, size) * (s.rng.random(size) > 0.15) for _ in range(2))
    wanted[0], centre = 1.0, s.rng.normal(size=size) * s.chance(0.3)
    limits = [(s.between(0.3, 3, size), s.choose(2, 2, 3, 4, np.inf)) for _ in range(s.whole(1, 2))]
    ball = regions.body("", size, lambda y: np.max([norm(weights * y, p) for weights, p in limits], axis=0))
    formula = " and ".join(f"norm({s(weights)} * (z - {s(centre)}), p = {p}) <= 1" for weights, p in limits)
    s.kinds.add("fast path: separable")
    spelt = formula, f"{s(seen)} * z", f"{s(wanted)} * z"
    return _finish(s, regions.shifted(s, ball, centre), is_dense, spelt, (np.diag(seen), np.diag(wanted)))


def fourier(s, is_dense=False):
    size = s.whole(3, 6)

    def convolution():
        kernel = s.rng.normal(size=s.whole(1, 3))
        matrix = sum(value * np.roll(np.eye(size), lag - kernel.size // 2, axis=0) for lag, value in enumerate(kernel))
        return f'convolve(z, {s(kernel)}, mode = "wrap")', matrix

    (mean, seen), (target, wanted) = convolution(), s.choose(convolution(), ("z", np.eye(size)))
    limits = [("z / 2", np.eye(size) / 2), *(convolution() for _ in range(s.whole(0, 2)))]
    ball = regions.body("", size, lambda y: np.max([norm(y @ matrix.T) for _, matrix in limits], axis=0))
    s.kinds.add("fast path: Fourier")
    return _finish(
        s, ball, is_dense, (" and ".join(f"norm({e}) <= 1" for e, _ in limits), mean, target), (seen, wanted)
    )

"""Local search for the worst signal, and the verdicts on what is found."""

import numpy as np
from audit.script import Finding
from scipy.special import bdtr, bdtrc

FALSE_RISK, FALSE_LOWER_BOUND, MISMATCH = "false guarantee", "false lower bound", "mismatch"
_FLUKE = 1e-9  # the chance that one simulation accuses a sound procedure
_CROWD, _LEADERS = 240, 8


def worst(region, badness, rng, rounds=14):
    """The largest badness found, and a member that has it. Badness is NaN where a signal is ruled out."""

    def judged(latents):
        with np.errstate(all="ignore"):
            return np.nan_to_num(badness(region.place(latents)), nan=-np.inf, neginf=-np.inf)

    latents = region.latents(rng, 2 * _CROWD)
    values = judged(latents)
    for step in np.geomspace(1.5, 0.01, rounds):
        leaders = np.argsort(-values)[:_LEADERS]
        moves = step * rng.normal(size=(_CROWD, region.latent)) * (rng.random((_CROWD, region.latent)) < 0.7)
        children = np.repeat(latents[leaders], _CROWD // _LEADERS, axis=0) + moves
        latents, values = np.vstack([latents[leaders], children]), np.concatenate([values[leaders], judged(children)])
    best = np.argmax(values)
    return values[best], region.place(latents[best : best + 1])[0]


def exceeds(found, promised, tolerance, what, kind=FALSE_RISK):
    if not (found <= promised or found <= promised + tolerance * abs(promised)):
        yield Finding(kind, f"{what}: {found:.9g} is above {promised:.9g}")


def too_frequent(errors, promised, what):
    count, trials = int(np.sum(errors)), len(errors)
    if count and bdtrc(count - 1, trials, min(promised, 1.0)) < _FLUKE:
        yield Finding(FALSE_RISK, f"{what}: {count} errors in {trials} trials, against a chance of {promised:.6g}")


def too_rare(errors, least, what):
    count, trials = int(np.sum(errors)), len(errors)
    if trials and bdtr(count, trials, least) < _FLUKE:
        yield Finding(FALSE_LOWER_BOUND, f"{what}: {count} in {trials} trials, against at least {least:.6g}")


def surely_above(values):
    """A number that the mean of these draws' distribution exceeds, but for a fluke."""
    return values.mean() - 7 * values.std() / np.sqrt(len(values))

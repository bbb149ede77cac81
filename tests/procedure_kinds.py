"""Small models, each with data, that between them give every kind of procedure and every record in a saved file."""

import numpy as np

import infsup

WAVE = np.cos(np.arange(64.0) ** 2)
CHANCES = "false_alarm = 0.05, miss = 0.05"

KINDS = {
    "linear": (
        """
        signal x in box(-ones(3), 1)
        observe y ~ gaussian(cumsum(x), sigma = 0.5) repeat 2
        estimate whole: x
        estimate entry: x[0] with confidence = 0.9
        estimate largest: x with loss = "linf"
        estimate given: x with weights = eye(3)
        """,
        {"y": WAVE[:6].reshape(2, 3)},
    ),
    "periodic": (
        """
        signal x in reals(16)
        assume norm(x) <= 2
        observe y ~ gaussian(convolve(x, [0.25, 0.5, 0.25], mode = "wrap"), sigma = 0.1)
        estimate sharp: x
        """,
        {"y": WAVE[:16]},
    ),
    "complex": (
        """
        signal x in complex(4)
        assume abs(x) <= 1
        observe y ~ gaussian(dft(x), sigma = 0.3)
        estimate whole: x
        """,
        {"y": WAVE[:4] + 1j * WAVE[4:8]},
    ),
    "polyhedral": (
        """
        signal x in ball(3, p = 1)
        observe y ~ gaussian(x, sigma = 0.1)
        estimate sparse: x with method = "polyhedral", confidence = 0.9
        """,
        {"y": np.array([0.9, 0.5, -0.1])},
    ),
    "intervals": (
        """
        signal rate in box([1, 2], [3, 3]) | box([4, 3], [6, 5])
        observe y ~ poisson(100 * rate)
        estimate union: rate[0] with confidence = 0.9
        estimate ratio: rate[0] / rate[1] with confidence = 0.9, method = "bisection"
        estimate binned: rate[0] with confidence = 0.9, bins = 4
        """,
        {"y": np.array([490, 410])},
    ),
    "categories": (
        """
        signal p in simplex(3)
        observe y ~ discrete(p) repeat 12
        observe z ~ bernoulli(p[0]) repeat 4
        hypothesis rare: p[0] <= 0.1
        hypothesis common: p[0] >= 0.7
        estimate shares: p
        test which: rare vs common
        """,
        {"y": np.array([0, 0, 1, 0, 0, 2, 0, 0, 0, 0, 1, 0]), "z": np.array([1, 1, 0, 1])},
    ),
    "sequential": (
        """
        signal x in reals()
        observe y ~ gaussian(x, sigma = 1)
        hypothesis level[k in range(3)]: x == 2 * k
        test stops: level with risk = 0.05, sequential = true
        """,
        {"y": 2 + WAVE[:30]},
    ),
    "quadratic": (
        """
        signal v in reals()
        observe y ~ gaussian(zeros(2), var = v) repeat 12
        hypothesis calm: v <= 1
        hypothesis noisy: 6 <= v <= 9
        test spread: calm vs noisy with detector = "quadratic"
        """,
        {"y": 4 * WAVE[:24].reshape(12, 2)},
    ),
    "change": (
        f"""
        signal x in reals(3)
        observe y ~ gaussian(x, sigma = 0.5)
        detect exact: change in y with horizon = 6, {CHANCES}
        detect lifted: change in y with horizon = 6, {CHANCES}, method = "quadratic"
        """,
        {"y": WAVE[:18].reshape(6, 3) / 2 + 5 * (np.arange(6) >= 4)[:, None]},
    ),
    "fault": (
        f"""
        signal x in reals(4)
        signal size in reals()
        observe y ~ gaussian(x, sigma = 0.5)
        hypothesis sound: x == 0
        hypothesis step[k in [1, 2]]: x == size * (range(4) >= k)
        detect jump: sound vs step with {CHANCES}, magnitude = size
        """,
        {"y": np.array([0.1, -0.2, 4.0, 4.2])},
    ),
    "fit": (
        """
        signal x in reals(2)
        observe y ~ gaussian(x[0] + x[1] * range(6))
        data y = [0.1, 1.2, 1.9, 3.2, 3.8, 5.1]
        hypothesis slope[k in range(2)]: x[1] == k
        fit line: likelihood with confidence = 0.9
        fit choice: likelihood with given = slope
        """,
        {},
    ),
}


def outcome(solution, data):
    """Every field but the time taken, as JSON values, on the data if there are any."""
    targets = (solution.apply(**data) if data else solution).to_dict()["targets"]
    return {name: {key: value for key, value in fields.items() if key != "seconds"} for name, fields in targets.items()}


def solved_kind(kind, backend="auto"):
    return infsup.compile(KINDS[kind][0]).solve(backend)

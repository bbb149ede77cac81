"""Each feature at its usual size and at ten times that, and each backend's predicted memory beside its real peak."""

import time

import psutil
from measure import Table, in_fresh_process

import infsup
from infsup.compiler import methods
from infsup.compiler.routes import fitting

WHITE = "observe y ~ gaussian(x, sigma = 1)"
MIXED = "observe y ~ gaussian(randn(n, n) @ x / sqrt(n), sigma = 0.1)"
SMOOTH = "signal x in box(-ones(n), 1); assume norm(diff(x)) <= 1"
RATES = 'signal x in box(ones(n), 3); observe y ~ poisson(20 * convolve(x, [2, 1], mode = "full"))'
DISCS = "signal x in reals(2); assume any(norm(x - [k + 1, 1]) <= 0.3 for k in range(n))"
SIDES = "hypothesis low: mean(x) <= 1.5; hypothesis high: mean(x) >= 2"
CHANCES = "false_alarm = 0.01, miss = 0.01"
TALL = "let A = randn(n, 30); signal x in reals(30)"

# The usual n; the power of n that the job needs in time; and the model, with `; ` between its lines.
FEATURES = {
    "linear, dense": (50, 3, f"{SMOOTH}; {MIXED}; estimate e: x"),
    "linear, separable": (10_000, 1, f"signal x in box(-ones(n), 1); {WHITE}; estimate e: x"),
    "linear, tall": (2000, 1, f"{TALL}; assume abs(x) <= 1; observe y ~ gaussian(A @ x, sigma = 9); estimate e: x"),
    "linear, union": (100, 1, f"{DISCS}; {WHITE}; estimate e: x"),
    "linear, l1 ball": (20, 3, f"signal x in ball(n, p = 1); {MIXED}; estimate e: x"),
    "linear, Poisson": (4, 6, f"{RATES}; estimate e: x"),
    "linear, largest entry": (10, 3, f'{SMOOTH}; {WHITE}; estimate e: x with loss = "linf"'),
    "scalar, sparse": (1000, 1, f"{SMOOTH}; {WHITE}; estimate e: x[0] with confidence = 0.95"),
    "scalar, dense": (50, 3, f"{SMOOTH}; {MIXED}; estimate e: x[0] with confidence = 0.95"),
    "scalar, union": (100, 1, f"{DISCS}; {WHITE}; estimate e: x[0]"),
    "scalar, covariance": (
        100,
        3,
        "signal x in ball(n); observe y ~ gaussian(x, cov = eye(n) + 0.5); estimate e: x[0]",
    ),
    "scalar, psd": (4, 6, f"signal x in psd(n); assume trace(x) <= 9; {WHITE}; estimate e: x[0, 1]"),
    "scalar, Poisson": (100, 1, f"{RATES}; estimate e: mean(x) with confidence = 0.95"),
    "family of targets": (30, 1, f"signal x in ball(5); {WHITE}; estimate e[k in range(n)]: x[0] + k * x[1]"),
    "polyhedral": (
        10,
        3,
        f'signal x in ball(n, p = 1); {MIXED}; estimate e: x with method = "polyhedral", confidence = 0.9',
    ),
    "ratio": (10, 1, f"{RATES}; estimate e: x[0] / x[1] with confidence = 0.95"),
    "bins": (4, 2, f"signal x in ball(2, radius = 500); {WHITE}; estimate e: x[0] with confidence = 0.9, bins = n"),
    "test, wide": (1000, 1, f"signal x in box(zeros(n), 3); {WHITE}; {SIDES}; test t: low vs high"),
    "test, Poisson": (100, 1, f"{RATES}; {SIDES}; test t: low vs high"),
    "test, many": (
        20,
        2,
        f"signal x in reals(2); {WHITE}; hypothesis h[k in range(n)]: abs(x - 9 * k) <= 1; test t: h",
    ),
    "test, effort": (20, 1, f"{RATES}; {SIDES}; test t: low vs high with effort = simplex(n + 1)"),
    "test, quadratic": (
        3,
        6,
        f"signal x in ball(n, radius = 20); {WHITE}; hypothesis low: norm(x) <= 1; hypothesis high: norm(x) >= 9; "
        'test t: low vs high with detector = "quadratic"',
    ),
    "change, frame": (
        50_000,
        1,
        f"signal x in reals(n); {WHITE}; data y = randn(9, n); detect d: change in y with {CHANCES}",
    ),
    "change, horizon": (
        50_000,
        1,
        f"signal x in reals(9); {WHITE}; data y = randn(n, 9); detect d: change in y with {CHANCES}",
    ),
    "fault": (
        20,
        2,
        f"signal x in reals(n); signal size in reals(); {WHITE}; hypothesis sound: x == 0; "
        "hypothesis step[k in range(n)]: x == size * (range(n) >= k); "
        f"detect d: sound vs step with {CHANCES}, magnitude = size, at = [-1]",
    ),
    "fit, least squares": (20_000, 1, f"{TALL}; observe y ~ gaussian(A @ x); data y = randn(n); fit f: likelihood"),
    "fit, logistic lasso": (
        5000,
        1,
        f"{TALL}; observe y ~ bernoulli(logit = A @ x); data y = randn(n) > A[:, 0]; "
        "fit f: likelihood with penalty = 9 * norm(x, 1)",
    ),
    "fit, total variation": (
        1000,
        1,
        f"signal x in reals(n); {WHITE}; data y = randn(n); fit f: likelihood with penalty = norm(diff(x), 1)",
    ),
    "fit, robust": (500, 1, f"{TALL}; fit f: minimize norm(A @ x - randn(n), 1)"),
    "fit, union": (30, 1, f"{DISCS}; {WHITE}; data y = [1, 1]; fit f: likelihood"),
    "fit, Gaussian process": (
        40,
        3,
        "signal width in reals(); let t = linspace(0, 10, n); "
        "observe y ~ gaussian_process(t, length = width, variance = 1, noise = 0.2); "
        "data y = sin(t) + 0.2 * randn(n); fit f: likelihood",
    ),
}

# Sizes at which a design takes seconds, and memory well above the noise.
MODERATE = {
    "linear, dense": {"structured": 500, "clarabel": 32, "cvxpy": 32, "picos": 32},
    "linear, separable": {"structured": 500_000},
    "linear, tall": {"structured": 200_000},
    "linear, union": {"structured": 1000, "clarabel": 1000},
    "linear, Poisson": {"clarabel": 24, "picos": 20},
    "scalar, sparse": {"clarabel": 20_000, "cvxpy": 20_000, "picos": 400},
    "scalar, dense": {"clarabel": 500, "cvxpy": 500, "picos": 300},
    "scalar, psd": {"clarabel": 36, "picos": 24},
    "scalar, Poisson": {"clarabel": 500, "cvxpy": 500},
    "polyhedral": {"clarabel": 40},
    "test, wide": {"clarabel": 20_000, "cvxpy": 20_000, "picos": 300},
    "test, many": {"structured": 400},
    "test, quadratic": {"clarabel": 20, "picos": 12},
    "change, frame": {"structured": 1_000_000},
    "fault": {"clarabel": 100},
    "fit, least squares": {"structured": 500_000, "clarabel": 200_000},
    "fit, logistic lasso": {"structured": 200_000, "clarabel": 5000, "cvxpy": 5000},
    "fit, total variation": {"structured": 50_000, "clarabel": 50_000},
    "fit, Gaussian process": {"structured": 600},
}


def model_of(feature, n, seed=0):
    return infsup.compile(f"param n; {FEATURES[feature][2]}".replace("; ", "\n"), n=n, random_seed=seed)


def resident():
    return psutil.Process().memory_info().rss / 2**20


def whole_run(feature, n, seed):
    """The processor seconds from text to every field, and the MB held before. A small run first pays for imports."""
    model_of(feature, 3 if "fit" not in feature else FEATURES[feature][0]).solve().to_dict()
    before, start = resident(), time.process_time()
    model_of(feature, n, seed).solve().to_dict()
    return time.process_time() - start, before


def tenfold(seed):
    header = ("n", "s", "MB", "s at 10 n", "MB at 10 n", "growth in time", "the job's growth")
    table = Table("Ten times the usual size", "feature", *header)
    for feature in FEATURES:
        n, power, _ = FEATURES[feature]
        cells = []
        for size in (n, 10 * n):
            (seconds, before), peak = in_fresh_process(whole_run, feature, size, seed)
            cells += [seconds, peak - before]
        table.row(feature, n, *cells, cells[2] / cells[0], 10**power)


def design_alone(feature, n, backend, seed):
    """The predicted cost, the processor seconds taken, and the MB held once the model is checked."""
    model_of("scalar, psd", 2).solve(backend)
    model = model_of(feature, n, seed)
    before, problem = resident(), model.problem
    cost = fitting(methods.plans(problem, problem.targets[0]), backend, None)[0].cost
    start = time.process_time()
    model.solve(backend)
    return cost, time.process_time() - start, before


def predictions(seed):
    table = Table("Predicted and real cost", "feature", "n", "backend", "predicted s", "s", "predicted MB", "MB")
    for feature, sizes in MODERATE.items():
        for backend, n in sizes.items():
            (cost, seconds, before), peak = in_fresh_process(design_alone, feature, n, backend, seed)
            table.row(feature, n, backend, cost.seconds, seconds, cost.bytes / 2**20, peak - before)

"""Support functions against closed forms, whatever the units and however poor the multipliers."""

import numpy as np
import pytest
from scipy.optimize import linprog

from infsup.backends.builder import ProgramBuilder
from infsup.compiler.sets.conic import conic_set
from infsup.compiler.sets.support import Claim, Image, settle
from infsup.compiler.sets.symmetry import about_its_middle, is_centred
from infsup.compiler.solve import precise
from infsup.model.affine import Affine, Variable
from infsup.model.atoms import Maximum, Norm, NuclearNorm, SpectralNorm, SumSquares
from infsup.model.formulas import AllOf, AnyOf, Equality, Hull, Inequality, Points, Semidefinite

N = 4
CORNERS = np.random.default_rng(0).standard_normal((7, N))


def at_most(expression, bound):
    return Inequality(expression - Affine.of(np.full(expression.shape, float(bound))))


def row(x):
    return x.reshaped((1, x.size))


def square(x):
    return x.reshaped((2, 2))


def total(x):
    return x.times(np.ones((1, x.size)))


def hull_of_points(x):
    u = Affine.over(Variable("u", N))
    return [Hull(x, element=u, formula=Points(u, CORNERS))]


def hull_of_balls(x):
    u = Affine.over(Variable("u", N))
    balls = [AllOf((at_most(Norm(row(u - Affine.of(c))).expression(), 1),)) for c in CORNERS[:2]]
    return [Hull(x, element=u, formula=AnyOf(tuple(balls)))]


def density(x):
    trace = x.times(np.array([[1.0, 0, 0, 1]])) - Affine.of(np.ones(1))
    return [Semidefinite(square(x)), Equality(trace), Equality(x.times(np.array([[0.0, 1, -1, 0]])))]


def ball(p):
    dual = 1 if p == np.inf else np.inf if p == 1 else p / (p - 1)
    return lambda x: [at_most(Norm(row(x), p).expression(), 1)], lambda w: np.linalg.norm(w, dual)


SETS = {
    **{f"l{p:.3g}": ball(p) for p in (1, 1.5, 2, 3, np.e, np.inf)},
    "cube": (lambda x: [at_most(x, 1), at_most(-x, 0)], lambda w: np.maximum(w, 0).sum()),
    "flat cube": (lambda x: [at_most(x, 1), at_most(-x, -1)], np.sum),
    "simplex": (lambda x: [at_most(-x, 0), Equality(total(x) - Affine.of(np.ones(1)))], np.max),
    "squares": (
        lambda x: [at_most(total(SumSquares(x.reshaped((N, 1))).expression()), 4)],
        lambda w: 2 * np.linalg.norm(w),
    ),
    "max": (lambda x: [at_most(Maximum(row(x)).expression(), 1), at_most(-x, 1)], lambda w: np.abs(w).sum()),
    "spectral": (
        lambda x: [at_most(SpectralNorm(square(x)).expression(), 1)],
        lambda w: np.linalg.norm(w.reshape(2, 2), "nuc"),
    ),
    "nuclear": (
        lambda x: [at_most(NuclearNorm(square(x)).expression(), 1)],
        lambda w: np.linalg.norm(w.reshape(2, 2), 2),
    ),
    "density": (density, lambda w: np.linalg.eigvalsh(w.reshape(2, 2) + w.reshape(2, 2).T)[-1] / 2),
    "polytope": (hull_of_points, lambda w: (CORNERS @ w).max()),
    "capsule": (hull_of_balls, lambda w: (CORNERS[:2] @ w).max() + np.linalg.norm(w)),
}
UNITS = [(1.0, 0.0), (1e-9, 0.0), (1e9, 0.0), (np.array([1e-9, 1, 1e9, 1e3]), 0.0), (1.0, 1e6)]


@pytest.mark.parametrize(("unit", "shift"), UNITS)
@pytest.mark.parametrize("name", SETS)
def test_support_is_proved_and_tight(name, unit, shift):
    constraints, exact = SETS[name]
    x = (Affine.over(Variable("x", N)) - Affine.of(np.full(N, shift))).scaled(1 / unit)
    image = Image.of(conic_set(tuple(constraints(x)), [x]), x)
    rng = np.random.default_rng(1)
    for weights in rng.standard_normal((2, N)):
        proved, v = image.maximise(weights)
        assert exact(weights) - 1e-9 <= proved.value <= exact(weights) + 1e-5
        assert exact(weights) - 1e-5 <= weights @ image.at(v) <= exact(weights) + 1e-8
        assert proved.leak == 0
        noise = rng.standard_normal(image.view.system.b.size)
        assert exact(weights) - 1e-9 <= image.certify(weights, noise).value < np.inf


def test_an_unbounded_direction_has_no_bound():
    x = Affine.over(Variable("x", 2))
    image = Image.of(conic_set((at_most(x.take(np.array([0])), 3),), [x]), x)
    assert image.certify(np.array([2.0, 0])).value == pytest.approx(6)
    for weights in ([-1e-9, 0], [1, 1e-9], [0, -1]):
        assert image.certify(np.array(weights, float), np.ones(1)).value == np.inf


def test_a_paraboloid_is_bounded_from_below():
    x = Affine.over(Variable("x", 2))
    bowl = Inequality(SumSquares(row(x.take(np.array([0])))).expression() - x.take(np.array([1])))
    image = Image.of(conic_set((bowl,), [x]), x)
    assert image.certify(np.array([3.0, -1])).value == pytest.approx(9 / 4)
    assert image.certify(np.array([3.0, 0])).value == np.inf


@pytest.mark.parametrize("shift", [0, 1e6])
@pytest.mark.parametrize("gap", [1, 1e-3])
def test_an_empty_set_is_found(shift, gap):
    x = Affine.over(Variable("x", 2))
    assert conic_set((at_most(x, shift), at_most(-total(x), -2 * shift - gap)), [x]) is None
    assert conic_set((at_most(x, shift), at_most(-total(x), -2 * shift + gap)), [x]) is not None


def test_conflicting_equalities_are_empty():
    x = Affine.over(Variable("x", 2))
    assert conic_set((Equality(total(x)), Equality(total(x) - Affine.of(np.ones(1)))), [x]) is None


def test_settling_removes_the_bias_along_rays():
    """On increasing vectors, an estimate of the middle entry has finite bias only if it is that entry."""
    x = Affine.over(Variable("x", 3))
    image = Image.of(conic_set((Inequality(x.times(-np.diff(np.eye(3), axis=0))),), [x], x), x)
    middle, program = np.eye(3)[1], ProgramBuilder()
    weights = program.variable(3)
    supports = [image.support(program, sign * (middle - weights)) for sign in (1, -1)]
    outcome = precise()(program.minimise(supports[0].bound + supports[1].bound, weights))
    found = outcome[weights] + 1e-7 * np.array([1, -2, 3])
    claims = [
        Claim(image, sign * (middle - found), outcome[support.multipliers], -sign * np.eye(3))
        for sign, support in zip((1, -1), supports, strict=True)
    ]
    step, _ = settle(claims)
    assert found + step == pytest.approx(middle, abs=1e-13)


def test_the_dual_solution_is_the_hardest_point():
    x = Affine.over(Variable("x", N))
    image = Image.of(conic_set(tuple(SETS["cube"][0](x)), [x]), x.scaled(5.0))
    program = ProgramBuilder()
    support = image.support(program, np.array([1.0, -1, 2, -2]))
    outcome = precise()(program.minimise(support.bound / 2))
    assert image.at(support.hardest(outcome, 0.5)) == pytest.approx([5, 0, 5, 0], abs=1e-6)


@pytest.mark.parametrize("seed", range(120))
def test_random_polyhedra_agree_with_a_linear_program(seed):
    """Most of them are unbounded, and many are empty or flat."""
    rng = np.random.default_rng(seed)
    n, m, k = rng.integers(1, 7), rng.integers(1, 9), rng.integers(0, 2)
    G = rng.integers(-2, 3, (m, n)) * 1.0 if seed % 2 else rng.standard_normal((m, n))
    h, E, f = rng.integers(-1, 4, m) * 1.0, rng.integers(-1, 2, (k, n)) * 1.0, rng.integers(-1, 2, k) * 1.0
    unit = 10.0 ** rng.integers(-9, 9, n) if seed % 3 == 0 else np.ones(n)
    x = (Affine.over(Variable("x", n)) - Affine.of(1e6 * (seed % 5 == 0) * unit)).scaled(1 / unit)
    weights = G.T @ rng.integers(0, 3, m) if seed % 4 else rng.standard_normal(n)
    reference = linprog(-weights, G, h, E, f, bounds=(None, None), options={"presolve": False})

    view = conic_set((Inequality(x.times(G) - Affine.of(h)), Equality(x.times(E) - Affine.of(f))), [x], x)

    assert (view is None) == (reference.status == 2)
    if view:
        exact = np.inf if reference.status == 3 else -reference.fun
        assert exact - 1e-7 <= Image.of(view, x).maximise(weights)[0].value <= exact + 1e-5 * (1 + abs(exact))


def test_a_shifted_box_is_symmetric_about_its_middle_and_a_cut_one_is_not():
    x = Affine.over(Variable("x", N))
    box, step = SETS["cube"][0](x), x.times(np.array([[1.0, -1, 0, 0]]))
    view = about_its_middle(conic_set((*box, at_most(step, 0.25), at_most(-step, 0.25)), [x]))
    assert is_centred(view.system)
    assert view.centre == pytest.approx(0.5)
    assert Image.of(view, x).certify(np.array([2.0, -1, 1, -1])).value == pytest.approx(2.25)
    assert not is_centred(about_its_middle(conic_set((*box, at_most(step, 0.5), at_most(-step, 0.25)), [x])).system)

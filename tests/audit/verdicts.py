"""Solve one random model, and list all that is wrong with the answer."""

import traceback
import warnings
from contextlib import nullcontext

import numpy as np
from audit import detectors, estimates, fast_paths, faults, fits, hypotheses
from audit.script import Finding, Script, Units

import infsup

MAKERS = (
    *(estimates.vector, hypotheses.hypothesis_test, estimates.scalar, fits.fit) * 2,
    *(estimates.vector, hypotheses.hypothesis_test, estimates.ratio, detectors.change, detectors.fault),
)
BACKENDS = ("clarabel", "cvxpy", "picos", "structured")
CRASH, REFUSAL, FAILURE, GAP, DISAGREEMENT = "crash", "refusal", "solver failure", "gap", "disagreement"


def case_of(seed, units=None):
    return MAKERS[seed % len(MAKERS)](Script(seed, units))


def examine(case, misbehaviour=None, **options):
    """The result, if there is one, and the findings. Any misbehaviour lasts until the lower bound has been read."""
    try:
        with misbehaviour or nullcontext(), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            result = case.script.compile().solve(**options)["it"]
            result.to_dict(), repr(result)
        with np.errstate(all="ignore"):
            findings = list(case.attack(result, np.random.default_rng(0)))
    except infsup.InfsupError as error:
        message = "; ".join([error.diagnostics[0].message, *error.diagnostics[0].notes])
        kind = REFUSAL if isinstance(error, infsup.ModelError) else FAILURE
        return None, [] if any(excuse in message for excuse in case.excuses) else [Finding(kind, message)]
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return None, [Finding(CRASH, f"{error!r} at {place.filename}:{place.lineno}")]
    if not (getattr(result, "solver_gap", None) or 0) <= 1e-4:
        findings.append(Finding(GAP, f"{result.solver_gap:.3g} by {result.method} on {result.backend}"))
    return result, findings


def compared(case, result, other_case, label, **options):
    """The findings on another form of the same model, or on another backend, which must give the same figures."""
    other, findings = examine(other_case, **options)
    if other is not None:
        first, second = np.array(case.figures(result), float), np.array(other_case.figures(other), float)
        # On `structured` some estimates say that they are proved in a simpler way, which may only raise the risk.
        is_simpler = other.backend == "structured" != result.backend and any("may be larger" in n for n in other.notes)
        second = np.minimum(first, second) if is_simpler else second
        if first.shape != second.shape or not np.allclose(first, second, rtol=case.agreement, atol=1e-5):
            findings.append(Finding(DISAGREEMENT, f"{second} by {other.backend}, against {first} by {result.backend}"))
    return [Finding(kind, f"{label}: {detail}") for kind, detail in findings]


def plain(seed):
    case = case_of(seed)
    return case, examine(case)[1]


def backends(seed):
    case = case_of(seed)
    result, findings = examine(case)
    for backend in BACKENDS * (result is not None):
        findings += compared(case, result, case, backend, backend=backend)
    return case, findings


def fast_path(seed):
    maker = (fast_paths.separable, fast_paths.fourier)[seed % 2]
    case = maker(Script(seed))
    result, findings = examine(case)
    if result is not None:
        findings += compared(case, result, maker(Script(seed), is_dense=True), "dense", backend="clarabel")
    return case, findings


def random_units(seed):
    """One kind of change, or all at once."""
    rng = np.random.default_rng([seed, 2])
    changes = {name: 10.0 ** rng.choice([-9, -5, 5, 9]) for name in ("signal", "observation", "target")}
    changes |= {"signal_spread": 1e9, "observation_spread": 1e9, "shift": 1e6}
    name = rng.choice([*changes, "all"])
    return Units(**(changes if name == "all" else {name: changes[name]}))


def units(seed):
    case, rescaled = case_of(seed), case_of(seed, random_units(seed))
    try:
        result = case.script.compile().solve()["it"]
    except infsup.InfsupError:
        return case, []
    if not rescaled.is_comparable:
        return rescaled, examine(rescaled)[1]
    return rescaled, compared(case, result, rescaled, str(rescaled.script.units))


def conditioning(seed):
    """Here a wide gap is honest, and so is a message about precision."""
    case = case_of(seed, Units(condition=10.0 ** (6, 9, 12)[seed % 3]))
    findings = examine(case)[1]
    return case, [each for each in findings if each.kind != GAP and "precision" not in each.detail]


def faulty(seed):
    """Here a wide gap or a `SolveError` is honest."""
    rng, case = np.random.default_rng([seed, 3]), case_of(seed)
    fault, share, is_clarabel = rng.choice(list(faults.FAULTS)), rng.choice([1.0, 0.5]), rng.random() < 0.6
    backend = rng.choice(["auto", "clarabel"]) if is_clarabel else "faulty"
    misbehaviour = (faults.faulty_clarabel if is_clarabel else faults.faulty_backend)(fault, share)
    case.script.kinds.add(f"fault: {fault}")
    findings = examine(case, misbehaviour, backend=backend)[1]
    label = f"{backend}, {fault}, {share}"
    return case, [Finding(kind, f"{label}: {detail}") for kind, detail in findings if kind not in (GAP, FAILURE)]


AUDITS = {audit.__name__: audit for audit in (plain, backends, fast_path, units, conditioning, faulty)}

"""Solvers that misbehave. This file alone reaches past the public API, to put them in place."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from unittest.mock import patch

import numpy as np

from infsup.backends.adapters.clarabel import Clarabel
from infsup.backends.protocol import Outcome, Status
from infsup.backends.registry import find


class Panic(BaseException):
    """As a panic in Rust reaches Python."""


def _panic(honest, program, rng):
    raise Panic("index out of bounds")


def _changed(change):
    def fault(honest, program, rng):
        found = honest()
        x, z = (np.zeros_like(like) if v is None else v for v, like in ((found.x, program.c), (found.z, program.b)))
        return Outcome(Status.SOLVED, change(x, rng), change(z, rng), found.objective)

    return fault


FAULTS = {
    "stops early": lambda honest, program, rng: replace(
        honest(iterations=int(rng.integers(1, 6))), status=Status.SOLVED
    ),
    "slight noise": _changed(lambda v, rng: v + 1e-4 * rng.normal(size=v.size)),
    "noise": _changed(lambda v, rng: rng.normal(size=v.size)),
    "shrunk": _changed(lambda v, rng: 0.8 * v),
    "stretched": _changed(lambda v, rng: 1.3 * v),
    "huge": _changed(lambda v, rng: 1e40 * rng.normal(size=v.size)),
    "zeros": _changed(lambda v, rng: 0 * v),
    "NaN": _changed(lambda v, rng: np.nan * v),
    "says infeasible": lambda honest, program, rng: Outcome(Status.INFEASIBLE, None, rng.normal(size=program.b.size)),
    "says unbounded": lambda honest, program, rng: Outcome(Status.UNBOUNDED),
    "panics": _panic,
}


def _misbehaving(fault, share):
    honestly, calls = Clarabel.attempt, count()

    def attempt(self, program, settings):
        def honest(**limits):
            return honestly(Clarabel(), program, replace(settings, **limits))

        rng = np.random.default_rng(next(calls))
        return FAULTS[fault](honest, program, rng) if rng.random() < share else honest()

    return attempt


@contextmanager
def faulty_backend(fault, share=1.0):
    """The backend `faulty` exists, and misbehaves in this share of its solves."""
    attempt = _misbehaving(fault, share)
    backend = type("Faulty", (Clarabel,), {"name": "faulty", "solve": attempt})()
    with patch("infsup.compiler.routes.find", lambda name: backend if name == "faulty" else find(name)):
        yield


@contextmanager
def faulty_clarabel(fault, share=1.0):
    """Clarabel misbehaves wherever it is called, and so also inside certificates and lower bounds."""
    with patch.object(Clarabel, "attempt", _misbehaving(fault, share)):
        yield

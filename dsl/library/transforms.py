"""The Fourier transform, convolution, and the response of a linear dynamical system."""

import numpy as np

from infsup.dsl import algebra, definite
from infsup.dsl.library.builtin import builtin
from infsup.dsl.messages import counted, sized
from infsup.dsl.sizes import densified, require_room
from infsup.dsl.values import Numeric, Term, mismatch
from infsup.model.affine import Affine
from infsup.model.operators import Array, Circulant, Explicit, Fourier, Operator, Shape

_SPARSE_CONVOLUTION = 2_000_000  # entries; below this a sparse matrix is as quick as an FFT, and keeps zeros exact


def _filled(term: Term) -> Affine:
    value = term.expression()
    if not value.shape or not value.size:
        raise term.unlike("a vector or an array with some entries")
    return value


@builtin("dft(e)", "The unitary discrete Fourier transform, over all axes.")
def dft(e: Term) -> Numeric:
    value = _filled(e)
    return algebra.lowered(value.as_complex().mapped(Fourier(value.shape), value.shape, True))


@builtin("convolve(e, kernel, mode = ...)", 'Convolution; `mode` is "full", "same", "valid" or "wrap".')
def convolve(e: Term, kernel: Term, *, mode: Term) -> Numeric:
    first, second, how = _filled(e), _filled(kernel), mode.choice("full", "same", "valid", "wrap")
    sizes = f"{e.label} is {sized(first.shape)}, but {kernel.label} is {sized(second.shape)}"
    if len(first.shape) != len(second.shape):
        raise mismatch(e, kernel, sizes, "both need the same number of axes")
    if first.terms and second.terms:
        raise mismatch(e, kernel, f"{e.label} and {kernel.label} both depend on signals, so this is not affine")
    lengths, widths = np.array(first.shape), np.array(second.shape)
    if how == "wrap":
        return algebra.lowered(_circular(first, _wrapped(second, widths // 2, first.shape), stays_circulant=True))
    if how == "valid" and (lengths < widths).any() and (lengths > widths).any():
        raise mismatch(e, kernel, sizes, 'with `mode = "valid"`, one must fit inside the other')
    grid = tuple((lengths + widths - 1).tolist())
    full = _circular(_wrapped(first, 0 * lengths, grid), _wrapped(second, 0 * widths, grid), stays_circulant=False)
    starts, counts = {
        "full": (0 * lengths, grid),
        "same": ((widths - 1) // 2, lengths),
        "valid": (np.minimum(lengths, widths) - 1, np.abs(lengths - widths) + 1),
    }[how]
    window = tuple(slice(start, start + count) for start, count in zip(starts, counts, strict=True))
    return algebra.lowered(algebra.rearranged(full, algebra.positions(grid)[window]))


def _wrapped(array: Affine, origin: Array, grid: Shape) -> Affine:
    """The array laid on a periodic grid, with the entry `origin` first."""
    require_room(grid)
    places = np.ix_(*(np.arange(length) - start for length, start in zip(array.shape, origin, strict=True)))
    return algebra.scattered(array, np.asarray(np.ravel_multi_index(places, grid, mode="wrap")), grid)


def _circular(first: Affine, second: Affine, stays_circulant: bool) -> Affine:
    moving, kernel = (second, first.at({})) if second.terms else (first, second.at({}))

    def filtered(real_kernel: Array) -> Affine:
        operator: Operator = Circulant(real_kernel)
        if operator.entries <= _SPARSE_CONVOLUTION and not (stays_circulant and moving.terms):
            operator = Explicit(operator.matrix())
        return algebra.filtered(moving, operator, moving.shape)

    return filtered(kernel.real) + filtered(kernel.imag).scaled(1j) if np.iscomplexobj(kernel) else filtered(kernel)


@builtin(
    "response(A, B, C, u, initial = 0)", "The output of `s[t] = A s[t-1] + B u[t]`, `y[t] = C s[t]`; a row a time."
)
def response(A: Term, B: Term, C: Term, u: Term, *, initial: Term | None = None) -> Numeric:
    step, inputs = densified(definite.square(A)), _filled(u)
    states, times = len(step), inputs.shape[0]
    if len(inputs.shape) > 2:
        raise u.unlike("a vector, or a matrix with one row a time")
    width = inputs.size // times
    entry, readout = densified(B.finite()), densified(C.finite())
    if entry.shape != (states, width) and not (
        entry.ndim < 2 and entry.size == states * width and 1 in (states, width)
    ):
        counts = f"there {'is' if states == 1 else 'are'} {counted(states, 'state')} and {counted(width, 'input')}"
        raise B.unlike(f"a {states} x {width} matrix", counts)
    if readout.ndim > 2 or (readout.shape or (1,))[-1] != states:
        raise C.unlike(f"a matrix with {counted(states, 'column')}")
    shape = (times, *readout.shape[:-1])
    readouts = [readout.reshape(-1, states)]
    outputs = len(readouts[0])
    require_room((times, outputs, max(times * width, states)))
    for _ in range(times):
        readouts.append(readouts[-1] @ step)
    impulses = np.array(readouts[:-1]) @ entry.reshape(states, width)
    if not np.isfinite(impulses).all():
        raise A.error(f"grows too fast: its powers overflow within {counted(times, 'step')}")
    matrix = np.zeros((times, outputs, times, width), impulses.dtype)
    for time in range(times):
        matrix[time:, :, time] = impulses[: times - time]
    result = inputs.times(matrix.reshape(times * outputs, times * width), shape)
    if initial:
        if (start := initial.expression()).shape not in ((states,), ()):
            raise initial.unlike(sized((states,)))
        result += algebra.broadcast(start, (states,)).times(np.concatenate(readouts[1:]), shape)
    return algebra.lowered(result)

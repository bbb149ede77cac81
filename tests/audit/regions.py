"""Random sets, each as model text and as a map from any vector of latent numbers to a member.

Members are near unit size. The text describes the set times the script's unit of signals.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space

_FARTHEST = 2.5  # sinh(3 * 2.5) is about 900


@dataclass(frozen=True)
class Region:
    text: str
    size: int
    latent: int
    place: Callable
    is_bounded: bool = True
    is_convex: bool = True
    excess: Callable | None = None  # positive outside the set, where that is easy to say
    flat: str | None = None  # for what is no real vector, the text of its real coordinates

    def latents(self, rng, count):
        return rng.normal(size=(count, self.latent)) * rng.choice([0.4, 1.0, 3.0], (count, 1))

    def members(self, rng, count):
        return self.place(self.latents(rng, count))


def norm(values, p=2):
    return np.linalg.norm(values, p, axis=-1)


def far(latents):
    return np.sinh(3 * np.clip(latents, -_FARTHEST, _FARTHEST))


def shares(latents):
    weights = np.maximum(latents - latents.max(axis=1, keepdims=True) + 1, 0)
    return weights / weights.sum(axis=1, keepdims=True)


def body(text, size, gauge, image=None):
    """The image of the set where the gauge is at most 1."""

    def place(latents):
        inside = latents * (np.minimum(norm(latents), 1) / gauge(latents))[:, None]
        return inside if image is None else inside @ image.T

    if image is None:
        return Region(text, size, size, place, excess=lambda z: gauge(z) - 1)
    return Region(text, len(image), size, place)


def joined(first, second, text, size, place):
    """A region whose `place` takes a member of each, and one more latent number."""

    def both(latents):
        return place(
            first.place(latents[:, : first.latent]), second.place(latents[:, first.latent : -1]), latents[:, -1:]
        )

    flags = first.is_bounded and second.is_bounded, first.is_convex and second.is_convex
    return Region(text, size, first.latent + second.latent + 1, both, *flags)


def product(first, second):
    text = f"product({first.text}, {second.text})"
    return joined(first, second, text, first.size + second.size, lambda a, b, _: np.hstack([a, b]))


def shifted(s, region, centre):
    excess = region.excess and (lambda z: region.excess(z - centre))
    text = f"({region.text} + {s(centre * s.units.signal)})"
    return replace(region, text=text, place=lambda u: region.place(u) + centre, excess=excess)


def box(s, n):
    half, centre, unit = s.between(0.3, 2, n), s.rng.normal(size=n) * s.chance(0.5), s.units.signal
    half *= s.rng.random(n) > 0.05
    text = f"box({s((centre - half) * unit)}, {s((centre + half) * unit)})"
    return Region(
        text, n, n, lambda u: centre + half * np.clip(u, -1, 1), excess=lambda z: (abs(z - centre) - half).max(axis=-1)
    )


def ball(s, n):
    p, radius = s.choose(1, 1.3, 1.5, 2, 2, 3, 4, np.e, 17, np.inf), s.between(0.5, 2)
    return body(f"ball({n}, radius = {s(radius * s.units.signal)}, p = {p})", n, lambda y: norm(y, p) / radius)


def ellipsoid(s, n):
    root = s.matrix(n, n, 0.5) * s.units.condition**0.5
    region = body(f"ellipsoid({s(root.T @ root / s.units.signal**2)})", n, norm, np.linalg.inv(root))
    return replace(region, excess=lambda z: norm(z @ root.T) - 1)


def _budget(s, count):
    """The text of a set T, and its gauge."""
    p, weights = s.choose(1, 1.5, 2, np.inf, np.inf, "simplex"), s.between(0.5, 2, count)
    if p == "simplex":
        return f"simplex({count})", lambda t: norm(t, 1)
    return f"{{t in box(zeros({count}), inf): norm({s(weights)} * t, p = {p}) <= 1}}", lambda t: norm(t * weights, p)


def _image_option(s, n):
    inner = s.whole(1, 4) if s.chance(0.4) else None
    image = s.matrix(n, inner) if inner else None
    return inner or n, image, f", R = {s(image)}" if inner else ""


def ellitope(s, n):
    size, image, option = _image_option(s, n)
    roots = [s.matrix(s.whole(1, size), size) for _ in range(s.whole(1, 3))]
    roots += [s.matrix(size, size) / 2] * (sum(map(len, roots)) <= size)
    budget, gauge = _budget(s, len(roots))
    forms = ", ".join(s(root.T @ root / s.units.signal**2) for root in roots)

    def size_of(y):
        return np.sqrt(gauge(np.column_stack([norm(y @ root.T) ** 2 for root in roots])))

    return body(f"ellitope([{forms}], T = {budget}{option})", size, size_of, image)


def spectratope(s, n):
    size, image, option = _image_option(s, n)
    stacks = [s.rng.normal(size=(size, 2, 2)) / 3 for _ in range(s.whole(1 + (size > 2), 2))]
    stacks = [stack + stack.transpose(0, 2, 1) for stack in stacks]
    budget, gauge = _budget(s, len(stacks))
    forms = ", ".join(s(stack / s.units.signal) for stack in stacks)

    def size_of(y):
        return np.sqrt(gauge(np.column_stack([singular_values(y @ M.reshape(size, 4))[:, 0] ** 2 for M in stacks])))

    return body(f"spectratope([{forms}], T = {budget}{option})", size, size_of, image)


def singular_values(rows):
    """Of 2 x 2 matrices, each given as a row."""
    a, b, c, d = rows.T
    turn, flip = np.hypot(a + d, b - c), np.hypot(a - d, b + c)
    return np.column_stack([turn + flip, abs(turn - flip)]) / 2


def _faces(s, n):
    faces = s.matrix(n, n)
    faces = np.vstack([faces, -s.between(0.3, 1, n) @ faces, s.rng.normal(size=(s.whole(0, 3), n))])
    return faces, s.between(0.3, 1.2, len(faces))


def polytope(s, n):
    faces, levels = _faces(s, n)
    text = f"{{u in reals({n}): {s(faces)} @ u <= {s(levels * s.units.signal)}}}"
    return body(text, n, lambda y: (y @ faces.T / levels).max(axis=-1))


def _limit(s, n):
    """A convex constraint that holds around the origin, and its gauge."""
    M, unit, p = s.matrix(s.whole(1, 3), n), s.units.signal, s.choose(1, 1.5, 2, 3, np.inf)
    e, one, square = f"{s(M)} @ u", s(unit), s(unit**2)
    return s.choose(
        (f"norm({e}, p = {p}) <= {one}", lambda y: norm(y @ M.T, p)),
        (f"abs({e}) <= {one}", lambda y: norm(y @ M.T, np.inf)),
        (f"sum_squares({e}) <= {square}", lambda y: norm(y @ M.T)),
        (f"quad_form(u, {s(M.T @ M)}) <= {square}", lambda y: norm(y @ M.T)),
        (f"max({e}) <= {one}", lambda y: (y @ M.T).max(axis=-1)),
        (f"sum(pos({e})) <= {one}", lambda y: np.maximum(y @ M.T, 0).sum(axis=-1)),
        (f"norm({e}) + norm(u, p = 1) / 2 <= {one}", lambda y: norm(y @ M.T) + norm(y, 1) / 2),
        (f"norm({e}) <= {one} + u[0] / 2", lambda y: norm(y @ M.T) - y[:, 0] / 2),
    )


def intersection(s, n):
    outer, limits = ball(s, n), [_limit(s, n) for _ in range(s.whole(1, 2))]
    text = f"{{u in {outer.text}: {' and '.join(formula for formula, _ in limits)}}}"
    return body(text, n, lambda y: np.max([outer.excess(y) + 1, *(gauge(y) for _, gauge in limits)], axis=0))


def flat(s, n):
    if n == 1:
        return points(s, n)
    outer, normals = s.choose(ball, ellipsoid, polytope)(s, n), s.matrix(s.whole(1, n - 1), n)
    plane, e = null_space(normals), f"{s(normals)} @ u"
    formula = s.choose(f"{e} == 0", f"{e} == 0", f"{e} <= 0 and {e} >= 0")
    return body(f"{{u in {outer.text}: {formula}}}", plane.shape[1], lambda w: outer.excess(w @ plane.T) + 1, plane)


def simplex(s, n):
    size, unit = n + (n == 1), s.units.signal
    whole = Region(f"({s(unit)} * simplex({size}))", size, size, shares)
    return whole if n > 1 else mapped(s, whole, s.matrix(1, 2))


def monotone(s, n):
    text = f"{{u in box(zeros({n}), {s(2 * s.units.signal)}): {'diff(u) >= 0' if n > 1 else 'true'}}}"
    return Region(text, n, n, lambda u: np.sort(np.clip(u + 1, 0, 2), axis=1))


def points(s, n):
    rows = s.rng.normal(size=(s.whole(1, 4), n))
    text = f"points({s(rows * s.units.signal)})"
    return Region(text, n, len(rows), lambda u: rows[u.argmax(axis=1)], is_convex=len(rows) == 1)


def mapped(s, region, matrix):
    text = f"({s(matrix)} @ {region.text})"
    return replace(region, text=text, size=len(matrix), place=lambda u: region.place(u) @ matrix.T, excess=None)


def _plain(s, n):
    return _drawn(s, n, (box, ball, ellipsoid, ellitope, polytope, simplex, points))


def image(s, n):
    inner = s.whole(1, 3)
    return mapped(s, _plain(s, inner), s.matrix(n, inner))


def minkowski_sum(s, n):
    first, second, sign = _plain(s, n), _plain(s, n), s.choose(1, -1)
    text = f"({first.text} {'+' if sign > 0 else '-'} {second.text})"
    return joined(first, second, text, n, lambda a, b, _: a + sign * b)


def _two(s, n):
    return _plain(s, n), shifted(s, _plain(s, n), s.rng.normal(size=n))


def union(s, n):
    first, second = _two(s, n)
    both = joined(first, second, f"({first.text} | {second.text})", n, lambda a, b, t: np.where(t > 0, a, b))
    return replace(both, is_convex=False)


def hull(s, n):
    first, second = _two(s, n)
    text = f"hull({first.text} | {second.text})"
    return replace(joined(first, second, text, n, lambda a, b, t: a + np.clip(t + 0.5, 0, 1) * (b - a)), is_convex=True)


def cartesian(s, n):
    return product(_plain(s, 1), _plain(s, n - 1)) if n > 1 else box(s, 1)


def space(s, n):
    return Region(f"reals({n})", n, n, far, is_bounded=False, excess=lambda z: -np.ones(len(z)))


def cylinder(s, n):
    if n == 1:
        return space(s, n)
    base = _plain(s, s.whole(1, n - 1))
    M = s.choose(s.matrix(base.size, n), np.diff(np.eye(n), n - base.size, axis=0))
    back = np.hstack([np.linalg.pinv(M), null_space(M)])
    whole = product(base, space(s, n - base.size))
    return replace(whole, text=f"preimage({s(M)}, {base.text})", place=lambda u: whole.place(u) @ back.T)


def orthant(s, n):
    return Region(
        f"box(zeros({n}), inf)", n, n, lambda u: far(np.maximum(u, 0)), False, excess=lambda z: -z.min(axis=-1)
    )


def rays(s, n):
    count = s.whole(1, n)
    base, cone = _plain(s, n), mapped(s, orthant(s, count), s.matrix(n, count))
    return joined(base, cone, f"({base.text} + {cone.text})", n, lambda a, b, _: a + b)


def curved_cone(s, n):
    if n == 1:
        return orthant(s, n)
    power = s.choose(1, 2)
    bound = "norm(u[1:])" if power == 1 else f"sum_squares(u[1:]) / {s(s.units.signal)}"

    def place(u):
        rest = far(u[:, 1:] / power)
        return np.column_stack([norm(rest) ** power + far(np.maximum(u[:, 0], 0)), rest])

    return Region(f"{{u in reals({n}): {bound} <= u[0]}}", n, n, place, False)


BOUNDED = (box, box, ball, ball, ellipsoid, ellitope, ellitope, spectratope, polytope, intersection, intersection)
BOUNDED += (flat, simplex, monotone, points, image, minkowski_sum, union, hull, cartesian)
UNBOUNDED = (space, cylinder, cylinder, orthant, rays, curved_cone)
MEASURABLE = (box, ball, ellipsoid, polytope, intersection, space, orthant)  # these have an `excess`


def _drawn(s, n, makers):
    maker = s.choose(*makers)
    s.kinds.add(f"set: {maker.__name__}")
    return maker(s, n)


def vectors(s, n, makers):
    region = _drawn(s, n, makers)
    if s.chance(0.25):
        s.kinds.add("set: off-centre")
        return shifted(s, region, s.rng.normal(size=n))
    return region


def psd(s):
    def place(u):
        roots = (u * (np.minimum(norm(u), 1) / norm(u))[:, None]).reshape(-1, 2, 2)
        return (roots @ roots.transpose(0, 2, 1)).reshape(-1, 4)

    return Region(f"{{U in psd(2): trace(U) <= {s(s.units.signal)}}}", 4, 4, place, flat="reshape({0}, -1)")


def density(s):
    bloch = body("", 3, norm)
    flat = "concat(re({0}[0, 0]), re({0}[0, 1]), im({0}[0, 1]))"
    text = f"{s(s.units.signal)} * density(2)"
    return Region(text, 3, 3, lambda u: (bloch.place(u) + np.array([1, 0, 0])) / 2, flat=flat)


def matrix_ball(s):
    name, p = s.choose(("spectral_norm", np.inf), ("nuclear_norm", 1))
    text = f"{{U in reals(2, 2): {name}(U) <= {s(s.units.signal)}}}"
    return replace(body(text, 4, lambda y: norm(singular_values(y), p)), flat="reshape({0}, -1)")


def complex_ball(s):
    p = s.choose(1, 2, 3, np.inf)
    text = f"{{u in complex(2): norm(u, p = {p}) <= {s(s.units.signal)}}}"
    return replace(body(text, 4, lambda y: norm(np.hypot(y[:, :2], y[:, 2:]), p)), flat="concat(re({0}), im({0}))")


def structured(s):
    maker = s.choose(psd, density, matrix_ball, complex_ball)
    s.kinds.add(f"set: {maker.__name__}")
    return maker(s)


@dataclass(frozen=True)
class Frame:
    """The signal `name` is `centre + scales * z`, where z is a member."""

    name: str
    centre: np.ndarray
    scales: np.ndarray
    is_plain: bool

    @staticmethod
    def of(s, name, size):
        units = s.units
        scales = s.scales(units.signal, units.signal_spread, size)
        return Frame(name, scales * s.shifts(size), scales, units.signal_spread == 1 and not units.shift)

    def member(self, s):
        return (
            self.name
            if self.is_plain and s.units.signal == 1
            else f"(({self.name} - {s(self.centre)}) / {s(self.scales)})"
        )

    def read(self, signals):
        return (signals[self.name] - self.centre) / self.scales

    def lies_in(self, s, region):
        is_image = s.chance(0.5)
        if self.is_plain:
            return f"{self.name} in {region.text}"
        stretch = s(self.scales / s.units.signal)
        if is_image:
            return f"{self.name} in {stretch} * {region.text} + {s(self.centre)}"
        return f"({self.name} - {s(self.centre)}) / {stretch} in {region.text}"


def declare(s, name, region):
    """Declare a signal in the region, and return the text of the member that it stands for."""
    if region.flat:
        s.add(f"signal {name} in {region.text}")
        return f"({region.flat.format(name)} / {s(s.units.signal)})"
    frame = Frame.of(s, name, region.size)
    formula = frame.lies_in(s, region)
    s.add(
        *([f"signal {formula}"] if frame.is_plain else [f"signal {name} in reals({region.size})", f"assume {formula}"])
    )
    return frame.member(s)


def signals(s, may_be_unbounded):
    """One or two signals, whose members end to end are called `z`."""
    count = 1 + s.chance(0.15)
    makers = UNBOUNDED if may_be_unbounded and s.chance(0.25) else BOUNDED
    region = structured(s) if s.chance(0.1) else vectors(s, s.whole(1, 5 - count), makers)
    members = [declare(s, "x", region)]
    if count > 1:
        s.kinds.add("set: several signals")
        other = vectors(s, s.whole(1, 2), (box, ball, simplex, points))
        members.append(declare(s, "w", other))
        region = product(region, other)
    s.add(f"let z = concat({', '.join(members)})" if count > 1 else f"let z = {members[0]}")
    return region

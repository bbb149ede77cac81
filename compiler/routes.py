"""Pair each plan with the backends that can take it, best first, and refuse what would not fit in memory."""

from dataclasses import dataclass

from infsup.backends.protocol import Backend, Cost
from infsup.backends.registry import find
from infsup.compiler.memory import ALWAYS_FITS, SMALLER, available_memory, in_bytes, shortage
from infsup.compiler.plan import Plan
from infsup.model.errors import ModelError

AUTO, STRUCTURED = "auto", "structured"
PATIENCE = 20.0  # predicted seconds, past which a quicker plan with a weaker guarantee goes first
_RESERVES = ("cvxpy:SCS", "picos")  # `auto` turns to these only after the others have failed, or left a wide gap


@dataclass(frozen=True, eq=False)
class Route:
    """`backend` solves the conic programs, of which a structured route may have some too."""

    plan: Plan
    backend: Backend
    cost: Cost
    is_structured: bool = False
    is_reserve: bool = False

    @property
    def name(self) -> str:
        return STRUCTURED if self.is_structured else self.backend.name


def conic_backend(name: str) -> Backend:
    try:
        return find("clarabel" if name.lower() in (AUTO, STRUCTURED) else name)
    except LookupError as error:
        raise ModelError(str(error.args[0])) from None


def candidates(plans: list[Plan], backend: str) -> list[Route]:
    """The routes that this choice of backend allows, best first, whether or not they fit in memory.

    `structured` leaves a target for which it has no method to Clarabel, and any conic backend leaves
    a target with no conic program to `structured`. The result names the one that ran.
    """
    wanted, solver = backend.lower(), conic_backend(backend)
    direct = [
        Route(plan, solver, plan.direct or Cost(0.0, 0.0), is_structured=True)
        for plan in plans
        if plan.direct or not plan.size
    ]
    conic = _conic(plans, solver)
    if wanted == AUTO:
        reserves = [route for name in _RESERVES for route in _conic(plans, find(name), is_reserve=True)]
        routes = direct + conic + [route for route in reserves if route.cost.seconds < PATIENCE]
    elif wanted == STRUCTURED:
        routes = direct or conic
    else:
        routes = conic + [route for route in direct if not route.plan.size]
    if not routes:
        raise ModelError(next(filter(None, (solver.refusal(plan.size) for plan in plans if plan.size))))
    return sorted(routes, key=_preference)


def fitting(plans: list[Plan], backend: str, memory: float | None) -> list[Route]:
    """The candidates that fit in memory. If there are none, the error names a backend that would."""
    routes = candidates(plans, backend)
    if memory is None and max(route.cost.bytes for route in routes) < ALWAYS_FITS:
        return routes
    room = available_memory() if memory is None else memory
    if within := [route for route in routes if route.cost.bytes <= room]:
        return within
    smallest = min(routes, key=lambda route: route.cost.bytes)
    others = [route for route in candidates(plans, AUTO) if route.cost.bytes <= room]
    remedy = SMALLER
    if others:
        remedy = f"the `{others[0].name}` backend needs about {in_bytes(others[0].cost.bytes)}: use it, or `auto`"
    raise shortage(smallest.name, smallest.cost.bytes, room, remedy, *smallest.plan.advice)


def _conic(plans: list[Plan], solver: Backend, is_reserve: bool = False) -> list[Route]:
    costs = [(plan, solver.cost(plan.size)) for plan in plans if plan.size and not solver.refusal(plan.size)]
    return [Route(plan, solver, Cost(plan.programs * c.seconds, c.bytes), is_reserve=is_reserve) for plan, c in costs]


def _preference(route: Route) -> tuple[bool, bool, int, float]:
    is_slow = route.cost.seconds > PATIENCE
    return route.is_reserve, is_slow, 0 if is_slow else route.plan.rank, route.cost.seconds

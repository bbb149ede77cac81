"""What the compiler found in a target and would do with it, without designing anything."""

from collections import Counter

from infsup.backends.conic import ConicSize, Kind
from infsup.compiler import methods
from infsup.compiler.driver import placed_on
from infsup.compiler.memory import in_bytes
from infsup.compiler.routes import AUTO, Route, candidates, fitting
from infsup.model.errors import SolveError
from infsup.model.problem import Problem
from infsup.model.targets import Target

_SHOWN_CONES = 6


def explain(problem: Problem, target: Target, backend: str) -> str:
    with placed_on(target):
        plans = methods.plans(problem, target)
        try:
            chosen = fitting(plans, backend, None)[0]
            verdict = f"{chosen.name}, {'the cheapest for the best guarantee' if backend == AUTO else 'as asked'}"
        except SolveError as error:
            chosen = candidates(plans, backend)[0]
            verdict = "none: " + "; ".join([error.diagnostics[0].message, *error.diagnostics[0].notes])
        routes = {route.name: route for name in (AUTO, backend) for route in candidates([chosen.plan], name)}
    plan = chosen.plan
    sections = {
        "method": [plan.method],
        "structure": list(plan.structure),
        "programs": _programs(plan.size, plan.programs) if plan.size else ["no conic program"],
        "predicted": [_predicted(route) for route in routes.values() if not route.is_reserve],
        "backend": [verdict],
        "otherwise": [f"{other.method}: {'; '.join(other.structure)}" for other in plans if other is not plan],
    }
    lines = [f"  {'' if i else title:<10} {line}" for title, body in sections.items() for i, line in enumerate(body)]
    return "\n".join([target.name, *lines])


def _programs(size: ConicSize, count: int) -> list[str]:
    copies: Counter[tuple[Kind, int]] = Counter()
    for run in size.cones:
        copies[run.kind, run.side] += run.copies
    cones = [_cones(kind, side, number) for (kind, side), number in copies.items() if number]
    more = [f"{len(cones) - _SHOWN_CONES} more sizes"] if len(cones) > _SHOWN_CONES else []
    heading = "1 conic program of" if count == 1 else f"{count:,} conic programs of up to"
    return [f"{heading} {size.variables:,} variables", "cones: " + ", ".join(cones[:_SHOWN_CONES] + more)]


def _cones(kind: Kind, side: int, copies: int) -> str:
    measures = {Kind.SEMIDEFINITE: f" of side {side:,}", Kind.SECOND_ORDER: f" of size {side:,}"}
    return f"{copies:,} {kind}{measures.get(kind, '')}"


def _predicted(route: Route) -> str:
    seconds = route.cost.seconds
    time = f"{seconds / 3600:,.0f} h" if seconds > 7200 else f"{float(f'{max(seconds, 0.01):.1g}'):g} s"
    return f"{route.name}: about {time} and {in_bytes(route.cost.bytes)} of memory"

"""The panels and the figure of a result or a solution, whatever the kinds of its targets."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np

from infsup.api.result import Result
from infsup.api.solution import Solution
from infsup.model.errors import ModelError
from infsup.pictures import alarms, common, estimates, fits, hypotheses, marks
from infsup.pictures.bounds import bounds
from infsup.pictures.canvas import Panel, Picture, figure
from infsup.pictures.cards import families
from infsup.runtime.detection.alarms import AlarmRule
from infsup.runtime.estimates import Estimator
from infsup.runtime.fits import Fitted
from infsup.runtime.testing.rules import Rule

MOST_PANELS = 12  # in one figure


def panels(result: Result) -> list[Panel]:
    """The most telling comes first."""
    match procedure := result.procedure:
        case Estimator():
            return list(estimates.panels(result, procedure))
        case Rule():
            return list(hypotheses.panels(result, procedure))
        case AlarmRule():
            return list(alarms.panels(result, procedure))
        case Fitted():
            return list(fits.panels(result, procedure))
    return list(islice(_array_fields(result), 3))


def _array_fields(result: Result) -> Iterator[Panel]:
    """All that can be drawn of a procedure of a new kind."""
    for name in result.field_names():
        field = getattr(result, name)
        for key, value in field.items() if isinstance(field, Mapping) else [("", field)]:
            if isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind in "biufc":
                yield Panel(f"{name} {key}".strip(), partial(marks.array, values=value))


def family_panel(members: Sequence[Result]) -> Panel | None:
    """A family of estimated numbers is one forest plot."""
    return estimates.forest_panel(members) if members[1:] and all(map(estimates.is_number, members)) else None


def plot_result(result: Result) -> Picture:
    found, summary = panels(result) or list(common.risk_panels(result)), bounds(result)
    if not found:
        raise ModelError(f"`{result.name}` has no numbers to plot")
    return figure(found[:MOST_PANELS], f"{result.name}: {summary.sentence()}" if summary else result.name)


def plot_solution(solution: Solution) -> Picture:
    """The first panel of each target, or of each family."""
    if len(solution) == 1:
        return plot_result(*solution.values())
    if not (found := list(islice(_first_panels(solution), MOST_PANELS))):
        raise ModelError("this solution has no numbers to plot")
    return figure(found)


def _first_panels(solution: Solution) -> Iterator[Panel]:
    for members in families(solution).values():
        if forest := family_panel(members):
            yield forest
            continue
        for result in members:
            for panel in (panels(result) or list(common.risk_panels(result)))[:1]:
                yield panel._replace(title=f"{result.name}: {panel.title[0].lower()}{panel.title[1:]}")

"""What a result proves about its procedure, beside what it proves about every procedure."""

from numbers import Real
from types import SimpleNamespace
from typing import NamedTuple

from infsup.api.result import Result
from infsup.runtime.wording import percent, rounded_down, rounded_up

_MEASURES = {"rmse": "root mean squared error", "radius": "error", "rms_loss": "root mean squared loss"}


class Bounds(NamedTuple):
    field: str
    subject: str
    upper: float
    lower: float | None
    simulated: float | None = None

    def sentence(self) -> str:
        floor = f"; no procedure is below {rounded_down(self.lower, 3)}" if self.lower else ""
        return f"{self.subject} at most {rounded_up(self.upper, 3)}{floor}"


def bounds(result: Result | SimpleNamespace) -> Bounds | None:
    """`None` where no single number sums a result up, as for a fit or a table of magnitudes."""

    def number(name: str) -> float | None:
        value = getattr(result, name, None)
        return float(value) if isinstance(value, Real) else None

    if (risk := number("risk")) is not None:
        subject = _MEASURES.get(getattr(result, "measure", ""), "chance of error" if result.kind == "test" else "risk")
        if confidence := number("confidence"):
            subject = f"{subject} at {percent(confidence)} confidence"
        return Bounds("risk", subject, risk, number("lower_bound"), number("empirical"))
    if (magnitude := number("magnitude")) is not None:
        return Bounds("magnitude", "smallest change caught", magnitude, number("lower_bound"))
    return None

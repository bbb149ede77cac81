"""The results of a model's targets."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infsup.api.inputs import as_data, hint, refuse_unknown
from infsup.api.result import Result
from infsup.model.errors import InfsupError, Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Mapping[str, Result]):
    """Results by target name. `errors` has those of the targets that could not be designed or applied."""

    source: Source
    results: Mapping[str, Result]
    errors: Mapping[str, InfsupError] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Result:
        if name not in self.results:
            raise KeyError(f"there is no result `{name}`; {hint(str(name), self.results)}")
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.values()))

    def _repr_html_(self) -> str:
        from infsup.pictures.cards import in_notebook

        return in_notebook(self)

    def plot(self) -> "Figure":
        """The main plot of each target, as a matplotlib figure. A family of numbers is one forest plot."""
        from infsup.pictures.results import plot_solution

        return plot_solution(self)

    def report(self, path: str | PathLike[str], *, given: Iterable[str] = ()) -> None:
        """Write one self-contained HTML page. The texts in `given` stand above the model, beside its params."""
        from infsup.pictures.pages import write_solution

        write_solution(self, Path(path), given)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        targets = {name: result.to_dict() for name, result in self.items()}
        for name, error in self.errors.items():
            targets.setdefault(name, {})["error"] = str(error)
        return {"targets": targets}

    def apply(self, /, **data: Any) -> "Solution":
        """Every result on these data, given by observation name."""
        return self.attempt(data).checked()

    def attempt(self, data: Mapping[str, Any]) -> "Solution":
        """As `apply`, but a target's failure is kept in `errors`."""
        names = {name: [channel.name for channel in result.channels] for name, result in self.items()}
        refuse_unknown(data, dict.fromkeys(each for used in names.values() for each in used), "observation")
        arrays = {name: as_data(value) for name, value in data.items()}
        results, errors = {}, {}
        for name, result in self.items():
            try:
                results[name] = result.apply(**{each: arrays[each] for each in names[name] if each in arrays})
            except InfsupError as error:
                errors[name] = error
        return Solution(self.source, results, errors)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the procedures, their guarantees and the model's text. `infsup.restore` reads them back."""
        from infsup.runtime.saving import save

        save(Path(path), self.source, [result.designed for result in self.values()])

    def checked(self) -> "Solution":
        """Raise one error for all the targets that failed. Its `solution` has the results of the others."""
        if not self.errors:
            return self
        distinct = {found.message + str(found.span): found for e in self.errors.values() for found in e.diagnostics}
        error = next(iter(self.errors.values())).gathering(list(distinct.values()))
        error.solution = self
        raise error


def restore(path: str | PathLike[str]) -> Solution:
    """A saved solution, whose results can be applied to new data."""
    from infsup.runtime import saving

    source, designs = saving.restore(Path(path))
    return Solution(source, {design.name: Result(design, origin=Path(path)) for design in designs})

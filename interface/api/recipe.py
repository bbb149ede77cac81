"""From a model's text, params and files to a checked problem."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infsup.api.inputs import as_data, as_param, read_file, refuse_unknown
from infsup.model.errors import ModelError, Source
from infsup.model.problem import Problem
from infsup.model.targets import ChangeDetection, FaultDetection, HypothesisTest
from infsup.runtime.data import check_own


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that a model is made from. Without a `folder`, it may load no file."""

    source: Source
    params: Mapping[str, Any]
    folder: Path | None
    seed: int = 0
    data: Mapping[str, Any] = field(default_factory=dict)  # replaces `data` lines, which are then not read
    loaded: dict[tuple[Path, str], Any] = field(default_factory=dict)  # sweeps and trials read each file once

    def problem(self) -> Problem:
        from infsup.dsl import check

        params = {name: as_param(value) for name, value in self.params.items()}
        problem = check(self.described(), params, self.read if self.folder else None, self.seed, overridden=self.data)
        return with_data(problem, self.data)

    def described(self) -> Source:
        """The source with its params, so that a report or a saved solution says what it was designed for."""
        given = [f"{name}={in_words(value)}" for name, value in self.params.items()]
        return replace(self.source, given=(*given, *([f"seed={self.seed}"] if self.seed else [])))

    def constants(self, expressions: Mapping[str, Source]) -> dict[str, Any]:
        """The values of expressions that may use the model's own names. Their files are found from where we run."""
        from infsup.dsl import evaluate_in

        def read(path: str, **options: Any) -> Any:
            is_models_own = self.folder and (self.folder / path, repr(options)) in self.loaded
            return self.read(path, **options) if is_models_own else read_file(Path(path), **options)

        return evaluate_in(self.source, expressions, self.params, read, self.seed, self.data) if expressions else {}

    def inputs(self) -> list[object]:
        """The model's own path, and everything else that it has read or was given as data."""
        return [Path(self.source.name), *(path for path, _ in self.loaded), *self.data.values()]

    def read(self, path: str, **options: Any) -> Any:
        assert self.folder
        key = self.folder / path, repr(options)
        if key not in self.loaded:
            self.loaded[key] = read_file(self.folder / path, **options)
        return self.loaded[key]


def in_words(value: Any) -> str:
    if isinstance(value, Source):
        return value.text
    if shape := getattr(value, "shape", None):
        return f"({' x '.join(map(str, shape))} entries)"
    return "(a table)" if isinstance(value, Mapping) else reprlib.repr(getattr(value, "item", lambda: value)())


def read_source(path: Path) -> Source:
    try:
        return Source(str(path), path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text", None, "save it as UTF-8") from None


def with_data(problem: Problem, data: Mapping[str, Any]) -> Problem:
    """Bind observations. Bad data are found now, before a long design, unless only the design knows their length."""
    refuse_unknown(data, [observation.name for observation in problem.observations], "observation")
    observations = tuple(
        replace(each, data=as_data(data[each.name]), data_span=None) if each.name in data else each
        for each in problem.observations
    )
    is_open_ended = any(
        isinstance(target, ChangeDetection | FaultDetection)
        or (isinstance(target, HypothesisTest) and bool(target.risk or target.effort))
        for target in problem.targets
    )
    for observation in observations:
        if observation.data is not None and not is_open_ended:
            check_own(observation)
    return replace(problem, observations=observations)

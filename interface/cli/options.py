"""Options that several commands share, and what they mean."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from infsup.api.inputs import read_file
from infsup.api.recipe import Recipe, read_source
from infsup.backends.protocol import Settings
from infsup.model.errors import ModelError, Source

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


data = click.option("--data", multiple=True, metavar="NAME=FILE", help="What was observed: a file, or an expression.")
model = _together(
    click.argument("path", metavar="MODEL", type=FILE),
    click.option("--set", "params", multiple=True, metavar="NAME=EXPR", help="Give a param its value."),
    data,
    click.option("--seed", type=click.IntRange(0), default=0, help="The seed of `randn` and of simulations."),
)
backend = click.option("--backend", default="auto", metavar="B", help="auto, or one that `infsup backends` lists.")
targets = click.option("--target", "targets", multiple=True, metavar="NAME", help="Only this target or family.")
gap = click.option("--gap", type=float, default=Settings.gap, show_default=True, help="The relative gap to reach.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print strict JSON, and nothing else.")
output = click.option("--output", multiple=True, metavar="[NAME=]FILE", help="Write an estimate as .csv or .npy.")
workers = _together(
    click.option("--jobs", type=click.IntRange(1), default=1, help="The number of local worker processes."),
    click.option("--scheduler", metavar="ADDRESS", help="Use this Dask scheduler's workers."),
)


def recipe(path: Path, params: Iterable[str], data: Iterable[str], seed: int) -> Recipe:
    return Recipe(read_source(path), expressions("--set", params), path.absolute().parent, seed, observed(data, seed))


def assignments(option: str, texts: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not (sign and name and value):
            raise ModelError(f"`{option} {text}` is not of the form NAME=VALUE")
        if name in found:
            raise ModelError(f"`{option}` gives `{name}` twice")
        found[name] = value
    return found


def expressions(option: str, texts: Iterable[str]) -> dict[str, Source]:
    return {name: Source(f"{option} {name}", text) for name, text in assignments(option, texts).items()}


def constants(option: str, texts: Iterable[str], seed: int) -> dict[str, Any]:
    return {name: _evaluated(f"{option} {name}", text, seed) for name, text in assignments(option, texts).items()}


def observed(texts: Iterable[str], seed: int = 0) -> dict[str, Any]:
    """A value is a file if it names one or ends like one, and otherwise an expression such as `counts([3, 7])`."""

    def is_file(text: str) -> bool:
        return os.path.exists(text) or (re.search(r"\.[A-Za-z]+$", text) is not None and "(" not in text)

    given = assignments("--data", texts).items()
    return {name: Path(text) if is_file(text) else _evaluated(f"--data {name}", text, seed) for name, text in given}


def _evaluated(name: str, text: str, seed: int) -> Any:
    from infsup.dsl import evaluate

    return evaluate(Source(name, text), read=lambda path, **options: read_file(Path(path), **options), seed=seed)

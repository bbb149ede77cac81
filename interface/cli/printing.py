"""What the commands print. Users' names and text are never read as markup."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from infsup.api.solution import Solution


def print_json(report: Mapping[str, Any]) -> None:
    click.echo(json.dumps(report, allow_nan=False))


def print_solution(solution: Solution, as_json: bool) -> None:
    if as_json:
        print_json(solution.to_dict())
    elif solution:
        click.echo(repr(solution))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)

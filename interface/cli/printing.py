"""What the commands print. Users' names and text are never read as markup."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
import numpy as np

from infsup.api.solution import Solution
from infsup.api.summary import shown
from infsup.api.tables import Rows

_SWEPT = ("value", "interval", "risk", "lower_bound", "repeats", "magnitude", "objective", "accepted", "alarm")
_COMPARED = ("risk", "magnitude", "objective", "solver_claim", "solver_gap", "seconds")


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


def print_sweep(rows: Rows) -> None:
    records = list(rows.records())
    names = [name for name in _SWEPT if any(np.size(np.array(f.get(name, ()), object)) in (1, 2) for _, f in records)]
    _print_records(records, names)


def print_comparison(rows: Rows) -> None:
    memory = {row["backend"]: f"{row['megabytes']} MB" for row in rows.rows}
    records = []
    for labels, fields in rows.records():
        asked, ran = labels["backend"], fields.get("backend", labels["backend"])
        # Eight digits, because the point is to see where backends differ.
        figures = {name: f"{fields[name]:.8g}" for name in _COMPARED[:4] if isinstance(fields.get(name), float)}
        seconds = {"seconds": f"{fields['seconds']:.3g}"} if "seconds" in fields else {}
        labels["backend"] = asked if asked.lower() == ran.lower() else f"{asked} ({ran})"
        records.append((labels, fields | figures | seconds | {"memory": memory[asked]}))
    _print_records(records, [name for name in (*_COMPARED, "memory") if any(name in fields for _, fields in records)])


def _print_records(records: Sequence[tuple[dict[str, Any], dict[str, Any]]], names: list[str]) -> None:
    if any("error" in fields for _, fields in records):
        names = [*names, "error"]

    def cell(name: str, value: Any) -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"{key} = {cell(name, entry)}" for key, entry in value.items())
        return value.split("\n")[0].removeprefix("error: ") if name == "error" else shown(name, value)

    lines = [
        [cell("", label) for label in labels.values()] + [cell(n, fields[n]) if n in fields else "" for n in names]
        for labels, fields in records
    ]
    print_table([*records[0][0], *(name.replace("_", " ") for name in names)], lines)

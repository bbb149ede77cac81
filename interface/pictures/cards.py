"""Results as HTML, for notebooks and pages. These have no plots, and so need no matplotlib."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from infsup.api.result import Result
from infsup.api.solution import Solution
from infsup.api.summary import cautions, shown, shown_fields
from infsup.api.tables import Rows
from infsup.pictures.bounds import Bounds, bounds
from infsup.pictures.listings import listing
from infsup.pictures.markup import Content, Html, joined, prose, style, table, tag
from infsup.runtime.wording import rounded_down, rounded_up

MOST_LINES = 500  # of a table
MOST_ERRORS = 20
_OPEN_FIELDS, _OPEN_LINES = 12, 20  # the others are folded away
_NOTEBOOK_CARDS = 4
_NOTEBOOK_LINES = 100
_LONGEST_CELL = 160  # characters


def in_notebook(shown: Result | Solution | Rows) -> str:
    content: Content
    if isinstance(shown, Rows):
        content = rows_table(shown, _NOTEBOOK_LINES)
    elif isinstance(shown, Result):
        content = card(shown)
    elif len(shown) <= _NOTEBOOK_CARDS:
        content = [map(card, shown.values()), failures(errors_of(shown))]
    else:
        content = [overview(shown, {}, _NOTEBOOK_LINES), failures(errors_of(shown))]
    # The last two classes stop notebooks from reading `$` as the start of a formula.
    return str(tag("div.infsup.tex2jax_ignore.mathjax_ignore", style("cards.css"), content))


def families(solution: Solution) -> dict[str, list[Result]]:
    """The results under their families' names. A target in no family stands alone under its own."""
    found: dict[str, list[Result]] = {}
    for name, result in solution.items():
        found.setdefault(name.partition("[")[0], []).append(result)
    return found


def card(result: Result, plots: Content = None, anchor: str = "") -> Html:
    how = f"{result.method} · {result.backend} · {result.seconds:.2g} s"
    found = bounds(result)
    listed = listing(result)
    said = [*((found.field, "lower_bound") if found else ()), *(listed.fields if listed else ())]
    fields = [tag("div", tag("dt", name), tag("dd", text)) for name, text in _fields(result, said)]
    more = fields[_OPEN_FIELDS:]
    return tag(
        "section.card",
        heading(result.kind, result.name, how),
        tag("p.guarantee", prose(result.procedure.guarantee())),
        (tag("p.note", prose(note)) for note in cautions(result)),
        _gauge(found, getattr(result, "lower_bound_method", None)) if found else None,
        plots,
        _table(listed.header, listed.lines[:MOST_LINES], len(listed.lines)) if listed else None,
        tag("dl", fields[:_OPEN_FIELDS]),
        tag("details", tag("summary", f"{len(more):,} more"), tag("dl", more[:MOST_LINES])) if more else None,
        **{"id": anchor} if anchor else {},
    )


def _fields(result: Result, said: Sequence[str]) -> list[tuple[str, str]]:
    """What the data gave comes first, and fields that have a line for each member come last."""
    labels = {name.replace("_", " "): name for name in result.field_names()}
    field, ranked = "", []
    for label, text in shown_fields(result):
        field = labels.get(label) or next((labels[words] for words in labels if label.startswith(f"{words} ")), field)
        if field not in said:
            ranked.append(((label not in labels, field not in (*result.applied, "accepted")), label, text))
    return [(label, text) for _, label, text in sorted(ranked, key=lambda each: each[0])]


def heading(kind: str, name: str, aside: str) -> Html:
    return tag("h2", tag("span.kind", kind), " ", name, " ", tag("small", aside))


def _gauge(found: Bounds, source: str | None) -> Html:
    lines = [("proved", found.upper, rounded_up(found.upper), f"{found.field}, proved for this procedure")]
    if found.lower is not None:
        lines.append(("floor", found.lower, rounded_down(found.lower), f"lower bound for every procedure ({source})"))
    if found.simulated is not None:
        lines.append(("simulated", found.simulated, f"{found.simulated:.5g}", "on simulated data"))
    full = max(value for _, value, _, _ in lines)
    cells = ([_bar(kind, value, full), tag("b", text), tag("span", words)] for kind, value, text, words in lines)
    return tag("div.gauge", tag("h3", found.subject), cells)


def _bar(kind: str, value: float, full: float) -> Html:
    share = value / full if 0 < full < math.inf else float(value == math.inf)
    return tag("div.track", tag(f"div.{kind}", style=f"width:{100 * share:.1f}%"))


def overview(solution: Solution, anchors: Mapping[str, str], most: int = MOST_LINES) -> Html:
    """One line for each target, failed ones included."""
    names = list(dict.fromkeys([*solution.errors, *solution]))
    lines = []
    for name in names[:most]:
        result = solution.results.get(name)
        found = None if result is None else bounds(result)
        finding = [_finding(result), tag("span.flag", "see note") if cautions(result) else None] if result else None
        lines.append(
            [
                tag("a", name, href=f"#{anchors[name]}") if name in anchors else name,
                tag("span.flag", "failed") if name in solution.errors else finding,
                found.subject if found else None,
                rounded_up(found.upper) if found else None,
                rounded_down(found.lower) if found and found.lower is not None else None,
            ]
        )
    return _table(["target", "result", "measure", "proved at most", "lower bound"], lines, len(names))


def _finding(result: Result) -> str:
    """What the data say, in a few words."""
    if rows := next((len(sample) for sample in result.samples.values() if sample.is_batch), None):
        return f"{rows:,} data sets"
    fields = {name: getattr(result, name) for name in result.field_names()}
    if "alarm" in fields:
        return "no alarm" if fields["alarm"] is None else f"alarm at row {fields['alarm']:,}"
    if "accepted" in fields:
        return _clipped(f"accepts {shown('accepted', fields['accepted'])}")
    if "objective" in fields:
        return f"objective {shown('objective', fields['objective'])}"
    if np.size(fields.get("value", 0)) > 1:
        return f"{' x '.join(map(str, np.shape(fields['value'])))} entries"
    return " in ".join(shown(name, fields[name]) for name in ("value", "interval") if name in fields)


def rows_table(rows: Rows, most: int = MOST_LINES) -> Html:
    header, lines = rows.table()
    return _table(header, [list(map(_clipped, line)) for line in lines[:most]], len(lines))


def _table(header: Sequence[str], lines: Sequence[Sequence[Content]], count: int) -> Html:
    """Columns that are empty throughout are left out."""
    kept = [place for place in range(len(header)) if any(joined(line[place]) for line in lines)]
    titles, cells = [header[place] for place in kept], [[line[place] for place in kept] for line in lines]
    first, more = cells[:_OPEN_LINES], cells[_OPEN_LINES:]
    rest = [tag("summary", f"{len(more):,} more"), table(titles, more), left_out(count - len(lines), "lines")]
    return joined([table(titles, first), tag("details", rest) if more else None])


def left_out(count: int, what: str) -> Html | None:
    return tag("p.aside", f"{count:,} more {what} are not shown.") if count > 0 else None


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def errors_of(failed: Solution | Rows) -> dict[str, list[str]]:
    """Each distinct error, with the targets or rows that met it."""
    if isinstance(failed, Solution):
        met = [(name, str(error)) for name, error in failed.errors.items()]
    else:
        met = [(", ".join(_named(labels)), fields["error"]) for labels, fields in failed.records() if "error" in fields]
    found: dict[str, list[str]] = {}
    for name, error in met:
        found.setdefault(error, []).append(name)
    return found


def _named(labels: Mapping[str, object]) -> Iterator[str]:
    for name, value in labels.items():
        if value != "":
            yield str(value) if name in ("target", "backend") else f"{name} = {shown('', value)}"


def failures(errors: Mapping[str, Sequence[str]]) -> Html:
    cards = (
        tag(
            "section.card.failed",
            heading("failed", _clipped(names[0]), f"and {len(names) - 1:,} more" if names[1:] else ""),
            tag("pre", "\n".join(line[:1000] for line in error.split("\n")[:100])),
        )
        for error, names in islice(errors.items(), MOST_ERRORS)
    )
    return joined([cards, left_out(len(errors) - MOST_ERRORS, "errors")])

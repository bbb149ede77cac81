"""A report as one HTML file, which has no script and loads nothing."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from itertools import islice
from pathlib import Path, PurePath

from pygments import highlight
from pygments.formatters import HtmlFormatter

from infsup.api.result import Result
from infsup.api.solution import Solution
from infsup.api.summary import cautions, cautions_in
from infsup.api.tables import Rows
from infsup.editors.lexer import InfsupLexer
from infsup.model.errors import Source
from infsup.pictures import cards, results
from infsup.pictures import rows as row_pictures
from infsup.pictures.canvas import Panel, apart
from infsup.pictures.markup import Content, Html, joined, prose, style, tag
from infsup.runtime.files.atomic import replacing

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_PLOTS, _PLOTTED_BYTES = 24, 1_500_000  # past either, further targets have no plots
_CARDS = 60
_MODEL_LINES, _MODEL_COLUMNS = 1000, 400


def write_solution(solution: Solution, path: Path, given: Iterable[str]) -> None:
    sections, anchors, plotted = list[Html](), dict[str, str](), 0
    found = list(_sections(solution))
    for members, forest in found[:_CARDS]:
        anchor = f"target-{len(sections)}"
        anchors |= {member.name: anchor for member in members}
        plots: Content = tag("p.aside", "The page has no room for more plots. In Python, call this result's plot().")
        if plotted < _PLOTS and sum(map(len, sections)) < _PLOTTED_BYTES:
            panels = [forest] if forest else results.panels(members[0])
            plots, plotted = _plots(panels), plotted + len(panels)
        sections.append(_family_card(members, plots, anchor) if forest else cards.card(members[0], plots, anchor))
    has_overview = len({*solution, *solution.errors}) > 1
    body = [
        tag("section.card", cards.overview(solution, anchors)) if has_overview else None,
        cards.failures(cards.errors_of(solution)),
        sections,
        cards.left_out(len(found) - _CARDS, "targets' details"),
    ]
    _write(path, solution.source, "Report", body, given)


def write_rows(rows: Rows, path: Path, given: Iterable[str]) -> None:
    first = rows.rows[0]
    subject = f"Sweep over {', '.join(first['params'])}" if "params" in first else "Comparison of backends"
    panels = list(islice(row_pictures.panels(rows), _PLOTS))
    meaning = "A `risk` is a proved upper bound for the procedure returned. A `lower bound` holds for every procedure."
    has_risk = any("risk" in fields for _, fields in rows.records())
    noted = dict.fromkeys(note for _, fields in rows.records() for note in cautions_in(fields))
    body = [
        tag(
            "section.card",
            tag("p.guarantee", prose(meaning)) if has_risk else None,
            (tag("p.note", "In some rows: ", prose(note)) for note in islice(noted, cards.MOST_ERRORS)),
            _plots(panels),
            cards.rows_table(rows),
        ),
        cards.failures(cards.errors_of(rows)),
    ]
    _write(path, rows.source, subject, body, given)


def _sections(solution: Solution) -> Iterator[tuple[list[Result], Panel | None]]:
    """A family that has a forest plot is one section, and any other target is its own."""
    for members in cards.families(solution).values():
        forest = results.family_panel(members)
        yield from [(members, forest)] if forest else (([member], None) for member in members)


def _family_card(members: Sequence[Result], plots: Content, anchor: str) -> Html:
    worst = max(members, key=lambda member: member.risk)
    noted: dict[str, list[str]] = {}
    for member in members:
        for note in cautions(member):
            noted.setdefault(note, []).append(member.name)
    return tag(
        "section.card",
        cards.heading(worst.kind, worst.name.partition("[")[0], f"{len(members):,} members"),
        tag("p.guarantee", f"Each member has a guarantee of its own. The largest risk is that of {worst.name}:"),
        tag("p.guarantee", prose(worst.procedure.guarantee())),
        (
            tag("p.note", names[0], f" and {len(names) - 1:,} more" * (len(names) > 1), ": ", prose(note))
            for note, names in islice(noted.items(), cards.MOST_ERRORS)
        ),
        plots,
        id=anchor,
    )


def _plots(panels: Sequence[Panel]) -> Html | None:
    """Each plot is an image of its own, so that the page can wrap them to its width."""
    sources = (b64encode(picture.svg()).decode() for picture in apart(panels))
    images = [
        tag("img", alt=panel.title, src=f"data:image/svg+xml;base64,{source}")
        for panel, source in zip(panels, sources, strict=True)
    ]
    return tag("div.plots", images) if images else None


def _model(source: Source, given: Sequence[str]) -> Html:
    lines = source.text.rstrip().split("\n")
    text = "\n".join(line[:_MODEL_COLUMNS] + " ..." * (len(line) > _MODEL_COLUMNS) for line in lines[:_MODEL_LINES])
    code = highlight(text, InfsupLexer(stripnl=False), HtmlFormatter(nowrap=True))
    caveat = "Params and data given from outside the model take the place of the values written here."
    return tag(
        "section.card",
        tag("h2", "Model"),
        tag("p", "Given: ", ([tag("code", each), " "] for each in given)) if given else None,
        tag("pre.model", (tag("span.line", Html(line), "\n") for line in code.rstrip("\n").split("\n"))),
        cards.left_out(len(lines) - _MODEL_LINES, "lines"),
        tag("p.aside", caveat),
    )


def _write(path: Path, source: Source, subject: str, body: Content, given: Iterable[str]) -> None:
    name, first_line = PurePath(source.name).name.strip("<>"), source.text.lstrip().partition("\n")[0]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{name}: {subject}"),
        style("cards.css"),
        style("page.css"),
    )
    purpose = tag("p", first_line.strip("# ")[:_MODEL_COLUMNS]) if first_line.startswith("#") else None
    header = tag("header", tag("span.kind", subject), tag("h1", name), purpose)
    footer = tag("footer.aside", f"Made by infsup {version('infsup')}. Bounds are rounded so that they stay true.")
    page = tag(
        "html", head, tag("body.infsup", header, body, _model(source, [*source.given, *given]), footer), lang="en"
    )
    with replacing(path) as file:
        file.write(joined([Html("<!doctype html>\n"), page]).encode(errors="replace"))

"""HTML in which every string is escaped unless it was built here."""

from collections.abc import Iterable, Sequence
from functools import cache
from html import escape
from importlib.resources import files
from typing import TypeAlias

_VOID = ("img", "meta")


class Html(str):
    """Markup. Joining it with `+` gives plain text again, which is then escaped."""


Content: TypeAlias = str | Iterable["Content"] | None


def joined(content: Content) -> Html:
    if isinstance(content, str):
        return content if isinstance(content, Html) else Html(escape(content))
    return Html("".join(map(joined, content or ())))


def tag(name: str, /, *content: Content, **attributes: str) -> Html:
    """`name` may carry classes, as in `div.card.failed`."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    opening = name + "".join(f' {key.replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    return Html(f"<{opening}>" if name in _VOID else f"<{opening}>{joined(content)}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    head = tag("thead", tag("tr", (tag("th", title) for title in header)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scroll", tag("table", head, body))


def prose(text: str) -> Html:
    """A sentence of the library's, in which backquotes mark code."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return joined(tag("code", part) if place % 2 else part for place, part in enumerate(parts))


@cache
def style(name: str) -> Html:
    return tag("style", Html(files("infsup.pictures").joinpath(name).read_text("utf-8")))

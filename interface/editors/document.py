"""One version of an open model, and the answers to an editor's questions about it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lsprotocol import types as lsp
from pygls.workspace import PositionCodec
from pygls.workspace.position_codec import ServerTextPosition
from pygments.token import Keyword, Name

from infsup.dsl import BUILTINS, CONSTANTS, KEYWORDS, OPTIONS, RESERVED, Definition, Outline
from infsup.dsl.messages import FORMS
from infsup.dsl.parser import parse
from infsup.editors.cursor import Cursor
from infsup.model.errors import Source, Span

_Kind = lsp.CompletionItemKind
_GOALS = {"fit": ("likelihood", "minimize"), "detect": ("change",)}


@dataclass(frozen=True)
class Document:
    """`codec` counts columns as the editor does, usually in UTF-16 units."""

    source: Source
    codec: PositionCodec

    @staticmethod
    def of(name: str, text: str, codec: PositionCodec) -> "Document":
        return Document(Source(name, re.sub(r"\r\n?", "\n", text)), codec)

    def diagnostics(self, outline: Outline) -> Iterator[lsp.Diagnostic]:
        """A param without a default is no fault of the text, since its value comes when the model is run."""
        params = [found for found in parse(self.source)[0] if found.keyword == "param" and not found.is_broken]
        bare = {found.name.span for found in params if found.name and not found.body}
        awaited = bare & {found.span for found in outline.definitions}
        for found in outline.diagnostics:
            span = found.span or Span(self.source, 1, 1, 1, 1)
            severity, message = lsp.DiagnosticSeverity.Error, "\n".join([found.message, *found.notes])
            if span in awaited:
                severity = lsp.DiagnosticSeverity.Information
                message = f"`{span.text}` has no default, so its uses are checked only when the model is run"
            yield lsp.Diagnostic(self.range(span), message, severity, source="infsup")

    def hover(self, position: lsp.Position, outline: Outline) -> lsp.Hover | None:
        cursor = self._cursor(position)
        if cursor.at is None:
            return None
        word, kind = cursor.at.text, cursor.at.kind
        if found := self.definition(position, outline):
            text = f"`{found.keyword} {word}`" + (f": {found.description}" if found.description else "")
        elif kind in Keyword.Declaration:
            text = f"`{FORMS[word]}`"
        elif kind in Name.Builtin:
            text = f"`{BUILTINS[word].signature}`\n\n{BUILTINS[word].doc}"
        else:
            return None
        return lsp.Hover(lsp.MarkupContent(lsp.MarkupKind.Markdown, text))

    def definition(self, position: lsp.Position, outline: Outline) -> Definition | None:
        """Targets have names of their own, which no expression can use."""
        cursor = self._cursor(position)
        if not cursor.at or cursor.at.kind in (Name.Attribute, Name.Property, Keyword.Declaration):
            return None
        is_target = cursor.at.kind in Name.Variable and cursor.keyword in OPTIONS
        if cursor.at.text in cursor.loop_names:
            return None
        named = (found for found in _defined_by(position.line + 1, outline) if found.name == cursor.at.text)
        return next((found for found in named if (found.keyword in OPTIONS) == is_target), None)

    def signature(self, position: lsp.Position) -> lsp.SignatureHelp | None:
        builtin = BUILTINS.get(self._cursor(position).function or "")
        return lsp.SignatureHelp([lsp.SignatureInformation(builtin.signature, builtin.doc)]) if builtin else None

    def completions(self, position: lsp.Position, outline: Outline) -> list[lsp.CompletionItem]:
        cursor, known = self._cursor(position), _defined_by(position.line, outline)
        if (cursor.at and not cursor.at.is_word) or cursor.previous == ".":
            return []
        if cursor.opens_statement:
            return [lsp.CompletionItem(word, kind=_Kind.Keyword, detail=FORMS[word]) for word in KEYWORDS]
        if cursor.expects_option:
            return [_setting(name) for name in OPTIONS.get(cursor.keyword, ())]
        if len(cursor.before) == 1 and cursor.keyword != "assume":  # a new name, or the observation that gets data
            return [_named(found) for found in known if (cursor.keyword, found.keyword) == ("data", "observe")]
        items = [_named(found) for found in known if found.keyword not in OPTIONS]
        items += [lsp.CompletionItem(name, kind=_Kind.Variable) for name in cursor.loop_names]
        items += [
            lsp.CompletionItem(name, kind=_Kind.Function, detail=builtin.signature, documentation=builtin.doc)
            for name, builtin in BUILTINS.items()
        ]
        items += [lsp.CompletionItem(name, kind=_Kind.Constant) for name in CONSTANTS]
        goals = _GOALS.get(cursor.keyword, ()) if cursor.previous == ":" else ()
        items += [lsp.CompletionItem(word, kind=_Kind.Keyword) for word in (*goals, *RESERVED)]
        unshadowed = list({item.label: item for item in reversed(items)}.values())[::-1]
        if cursor.function and cursor.previous in ("(", ","):
            return [*map(_setting, re.findall(r"(\w+) =", BUILTINS[cursor.function].signature)), *unshadowed]
        return unshadowed

    def range(self, span: Span) -> lsp.Range:
        start, end = (
            self.codec.position_to_client_units(self._lines, ServerTextPosition(line - 1, column - 1))
            for line, column in ((span.line, span.column), (span.end_line, span.end_column))
        )
        return lsp.Range(start, end)

    @cached_property
    def _lines(self) -> list[str]:
        return [line + "\n" for line in self.source.text.split("\n")]

    def _cursor(self, position: lsp.Position) -> Cursor:
        place = self.codec.position_from_client_units(self._lines, position)
        return Cursor.of(self.source.text, sum(map(len, self._lines[: place.line])) + place.character)


def _defined_by(line: int, outline: Outline) -> list[Definition]:
    return [found for found in outline.definitions if found.span.line <= line]


def _named(found: Definition) -> lsp.CompletionItem:
    return lsp.CompletionItem(found.name, kind=_Kind.Variable, detail=found.description or found.keyword)


def _setting(name: str) -> lsp.CompletionItem:
    return lsp.CompletionItem(f"{name} =", kind=_Kind.Property, insert_text=f"{name} = ", filter_text=name)

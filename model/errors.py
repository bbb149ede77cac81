"""Places in a model's text, and the errors that users see."""

from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class Source:
    """The text of a model, the name to show for it, and in words the params that it was given."""

    name: str
    text: str = field(repr=False)
    given: tuple[str, ...] = ()


@dataclass(frozen=True)
class Span:
    """A stretch of a source. Lines and columns count from 1, and `end_column` is one past the end."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int

    @property
    def text(self) -> str:
        """What the user wrote here, on one line."""
        lines = self.source.text.split("\n")[self.line - 1 : self.end_line]
        lines[-1] = lines[-1][: self.end_column - 1]
        lines[0] = lines[0][self.column - 1 :]
        return " ".join(line.strip() for line in lines)

    def excerpt(self) -> list[str]:
        """The location, the first line, and carets under the stretch."""
        line = self.source.text.split("\n")[self.line - 1].rstrip().replace("\t", " ")
        end = self.end_column if self.end_line == self.line else len(line) + 1
        number = f"{self.line:>2}"
        carets = " " * (self.column - 1) + "^" * max(1, end - self.column)
        return [
            f"{self.source.name}:{self.line}:{self.column}",
            f"{number} | {line}",
            f"{' ' * len(number)} | {carets}",
        ]


@dataclass(frozen=True)
class Diagnostic:
    """One fault: what is wrong, where, and notes that give the cause or the remedy."""

    message: str
    span: Span | None = None
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        details = [*(self.span.excerpt() if self.span else ()), *self.notes]
        return "\n  ".join([f"error: {self.message}", *details])


class InfsupError(Exception):
    """The base of every error that infsup raises. It carries one diagnostic or several."""

    solution: Any = None  # where only some targets failed, the results of the others

    def __init__(self, message: str, span: Span | None = None, *notes: str) -> None:
        super().__init__(message)
        self.diagnostics: tuple[Diagnostic, ...] = (Diagnostic(message, span, notes),)

    @classmethod
    def gathering(cls, diagnostics: list[Diagnostic]) -> Self:
        error = cls(diagnostics[0].message)
        error.diagnostics = tuple(diagnostics)
        return error

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))

    def locate(self, span: Span | None, *notes: str) -> None:
        """Give a place to the diagnostics that were raised by code that knew none."""
        self.diagnostics = tuple(
            found if found.span else replace(found, span=span, notes=found.notes + notes) for found in self.diagnostics
        )


class ModelError(InfsupError):
    """The model, the data or the request is wrong, or has no answer."""

    @property
    def file(self) -> str | None:
        span = self.diagnostics[0].span
        return span.source.name if span else None

    @property
    def line(self) -> int | None:
        span = self.diagnostics[0].span
        return span.line if span else None

    @property
    def column(self) -> int | None:
        span = self.diagnostics[0].span
        return span.column if span else None


class SolveError(InfsupError):
    """A solver failed, or a limit on time or memory was reached."""

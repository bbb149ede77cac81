"""The language: from a model's text to a checked `Problem`."""

from infsup.dsl.front import Definition, Outline, check, evaluate, evaluate_in, outline
from infsup.dsl.library.catalogue import BUILTINS, CONSTANTS
from infsup.dsl.parser import KEYWORDS, RESERVED
from infsup.dsl.targets import OPTIONS

__all__ = [
    "BUILTINS",
    "CONSTANTS",
    "KEYWORDS",
    "OPTIONS",
    "RESERVED",
    "Definition",
    "Outline",
    "check",
    "evaluate",
    "evaluate_in",
    "outline",
]

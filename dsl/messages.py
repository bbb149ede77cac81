"""The wording that diagnostics share, and the hints for spellings that other languages use."""

from collections.abc import Iterable

from infsup.model.operators import Shape

FORMS = {
    "param": "param NAME = EXPR",
    "let": "let NAME = EXPR",
    "signal": "signal NAME in SET",
    "assume": "assume FORMULA",
    "hypothesis": "hypothesis NAME: FORMULA",
    "observe": "observe NAME ~ SCHEME repeat K",
    "data": "data NAME = EXPR",
    "estimate": "estimate NAME: EXPR with key = value",
    "test": "test NAME: H1 vs H2 with key = value",
    "detect": "detect NAME: H0 vs FAMILY with key = value",
    "fit": "fit NAME: likelihood` or `fit NAME: minimize EXPR",
}

# What users of NumPy, R, MATLAB and CVXPY type, and what it is here.
FOREIGN_NAMES = {
    name: spelling
    for names, spelling in {
        "True TRUE": "true",
        "False FALSE": "false",
        "Inf infinity": "inf",
        "arange seq": "range(start, stop, step)",
        "c array matrix": "[1, 2, 3]",
        "t transpose": "M.T",
        "dot matmul": "A @ x",
        "identity speye": "eye(n)",
        "length nrow numel": "len(v)",
        "size dim ncol": "shape(M)",
        "concatenate vstack rbind vertcat": "concat(a, b)",
        "hstack cbind horzcat column_stack": "concat(A, B, axis = 1)` or `stack(a, b, axis = 1)",
        "flatten ravel vec": "reshape(M, -1)",
        "real Re": "re(z)",
        "imag Im": "im(z)",
        "fft fft2 fftn": "dft(x)",
        "conv conv2": 'convolve(x, kernel, mode = "full")',
        "square": "e^2",
        "norm1": "norm(e, 1)",
        "norm_inf": "norm(e, inf)",
        "pmax": "maximum(a, b)",
        "pmin": "minimum(a, b)",
        "normal Normal N": "gaussian(mean, sigma = s)",
        "binomial": "bernoulli(p) repeat K",
        "multinomial categorical": "discrete(p) repeat K",
        "read_csv loadtxt readmatrix": 'load("file.csv")',
    }.items()
    for name in names.split()
}

# For a function that was given more arguments by position than it takes.
POSITIONAL_HABITS = {
    "max": "write `pos(e)` or `maximum(a, b)` to compare entry by entry, or `max(e, axis = 0)` for an axis",
    "min": "write `minimum(a, b)` to compare entry by entry, or `min(e, axis = 0)` for an axis",
    "diff": "write `diff(x, order = 2)` for the second difference, or `diff(x, axis = 0)` for an axis",
    "convolve": 'name the mode, as in `mode = "same"`',
    **{name: f"name the axis, as in `{name}(e, axis = 0)`" for name in ("sum", "mean", "cumsum", "sum_squares")},
    **dict.fromkeys(("gaussian", "subgaussian"), "say what the noise is: `sigma =`, `var =`, `cov =` or `precision =`"),
}

CONVEXITY_RULE = "a constraint is `convex <= concave`, `concave >= convex` or `affine == affine`"

_STRAY_HINTS = {
    "'": "the transpose is `M.T`",
    '"': "this text has no closing quote on its line",
    "%": "a comment starts with `#`, the matrix product is `@`, and a remainder is `mod(a, b)`",
    ";": "write one statement a line, and a matrix as `[[1, 2], [3, 4]]`",
    "$": "a column is `t.name`",
    "!": "write `not`",
    "~": "write `not` to negate a mask, and `!=` to compare",
    "\\": "a statement continues inside brackets or after an operator, with no backslash",
    "=": "write `==` to compare",
    "≤": "write `<=`",
    "≥": "write `>=`",
    "\N{MINUS SIGN}": "this is not the minus sign of the keyboard, `-`",
    "\N{LEFT DOUBLE QUOTATION MARK}": 'text goes between straight quotes, `"`',
}


def quoted(text: str) -> str:
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[:61])
    return f"`{shown}`" if len(text) <= 60 else f"`{shown[:57]}...`"


def listed(words: Iterable[str], joint: str = "or") -> str:
    *others, last = words
    return f"{', '.join(others)} {joint} {last}" if others else last


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else "axes" if noun == "axis" else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def sized(shape: Shape) -> str:
    """A shape in words that can follow "is"."""
    if len(shape) > 1:
        return " x ".join(map(str, shape))
    return f"a vector of {counted(shape[0], 'entry')}" if shape else "one number"


def near(word: str, known: Iterable[str]) -> list[str]:
    """A note with the nearest spellings, if there are any."""
    from difflib import get_close_matches

    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(name.lower(), []).append(name)
    closest = [word.lower()] if word.lower() in spellings else get_close_matches(word.lower()[:100], spellings, 2, 0.7)
    found = [f"`{name}`" for match in closest for name in spellings[match]]
    return [f"did you mean {listed(found)}?"] if found else []


def near_or_all(word: str, known: Iterable[str], noun: str) -> list[str]:
    names = list(known)
    shown = ", ".join(f"`{name}`" for name in names[:20]) + (", ..." if len(names) > 20 else "")
    return near(word, names) or [f"the {noun} are {shown}" if names else f"there are no {noun}"]


def unknown_statement(words: list[str], keywords: Iterable[str]) -> list[str]:
    if words[0].isidentifier() and words[1:] in (["="], ["<"]):
        return [f"to define it, write `let {words[0]} = ...`"]
    if words[0] in ("and", "or", "vs", "with", "repeat", *"+-*@&|"):
        return [f"to continue a statement, put `{words[0]}` on the line before"]
    return [_STRAY_HINTS[words[0]]] if words[0] in "%;" else near_or_all(words[0], keywords, "statements")


def syntax_hint(before: str, found: str, bracket: str) -> list[str]:
    """A likely cause for the token `found` after `before`, inside `bracket`."""
    if before == "." and found in "*/^":
        return [f"`{found}` is already entry by entry"]
    if before == found and found in "&|/":
        return [{"&": "write `and`", "|": "write `or`", "/": "write `floor(a / b)`; a comment starts with `#`"}[found]]
    if found == "," and not bracket:
        return ["a list needs brackets, as in `[0, 1]`, and a decimal needs a point, as in `0.5`"]
    if found == "not":
        return ["`not` goes before a whole comparison, as in `not k in v`"]
    if found == "if":
        return ["`if` only filters a comprehension; to choose entry by entry, write `where(mask, a, b)`"]
    if found == ":" and bracket != "{":
        return ["a slice goes in an index; the numbers from `a` up to `b` are `range(a, b)`"]
    if found[0] in _STRAY_HINTS and not (found[0] == '"' and len(found) > 1) and found not in ("==", "!="):
        return [_STRAY_HINTS[found[0]]]
    if found[0].isalnum() and found not in ("for", "vs", "with", "repeat") and (before[-1].isalnum() or before in ")]"):
        return ["a comma or an operator is missing before it" if bracket else "an operator is missing before it"]
    return []

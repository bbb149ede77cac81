import random

from lsprotocol import types as lsp
from pygls.workspace import PositionCodec

from infsup.dsl import outline
from infsup.editors.document import Document

MODEL = """param n
let t = [k^2 for k in range(4) if k != 2]  # squares 😀
signal x in {u in reals(3): norm(u, p = 1) <= 1}
hypothesis H[k in ["a", "(b"]]: x[0] >= 0 and
    abs(x).T <= 1
observe y ~ gaussian(x * t, sigma = 0.5) repeat 2
fit f: minimize sum_squares(x) with penalty = norm(x), iterations = 3
"""


def test_every_question_has_an_answer_in_half_typed_text():
    seeded = random.Random(0)
    for _ in range(150):
        start = seeded.randrange(len(MODEL))
        text = MODEL[:start] + MODEL[start + seeded.choice([1, 3, 20, 999]) :]
        document = Document.of("model.inf", text, PositionCodec())
        found, lines = outline(document.source), text.split("\n")
        for diagnostic in document.diagnostics(found):
            first, last = diagnostic.range.start, diagnostic.range.end
            assert first <= last
            assert last.character <= len(lines[last.line].encode("utf-16-le")) // 2
        for place in (lsp.Position(text.count("\n", 0, start), seeded.randrange(70)) for _ in range(3)):
            labels = [item.label for item in document.completions(place, found)]
            assert len(labels) == len(set(labels))
            document.signature(place)
            if definition := document.definition(place, found):
                assert definition.name in document.hover(place, found).contents.value

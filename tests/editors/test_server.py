"""`infsup lsp` in a process of its own, driven by pygls's client."""

import asyncio
import itertools
import subprocess
import sys

import pytest
from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

MODEL = """param sigma = 0.1
let A = ones(3, 4)
signal x in reals(4)
observe y ~ gaussian(A @ x, sigma = sigma)
estimate x: sum(x)
"""


class Editor:
    def __init__(self, folder):
        self.folder, self.loop, self.client = folder, asyncio.new_event_loop(), LanguageClient("editor", "1")
        self.published, self.numbers = asyncio.Queue(), itertools.count()
        self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.put_nowait(params))
        self.wait(self.client.start_io(sys.executable, "-m", "infsup", "lsp"))
        self.wait(self.client.initialize_async(lsp.InitializeParams(lsp.ClientCapabilities())))
        self.client.initialized(lsp.InitializedParams())

    def wait(self, answer):
        return self.loop.run_until_complete(asyncio.wait_for(answer, 30))

    def diagnostics(self, version):
        while True:
            found = self.wait(self.published.get())
            if (found.uri, found.version) == (self.uri, version):
                return list(found.diagnostics)

    def open(self, text, uri=None):
        self.uri = uri or (self.folder / f"my model {next(self.numbers)}.inf").as_uri()
        item = lsp.TextDocumentItem(self.uri, "infsup", 0, text)
        self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        return self.diagnostics(0)

    def type(self, text, version):
        document = lsp.VersionedTextDocumentIdentifier(version, self.uri)
        change = lsp.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(lsp.DidChangeTextDocumentParams(document, [change]))

    def ask(self, question, line, column):
        kind = getattr(lsp, question.title().replace("_", "") + "Params")
        params = kind(lsp.TextDocumentIdentifier(self.uri), lsp.Position(line, column))
        return self.wait(getattr(self.client, f"text_document_{question}_async")(params))

    def hover(self, line, column):
        answer = self.ask("hover", line, column)
        return answer and answer.contents.value

    def offered(self, typed):
        self.open(MODEL + typed)
        lines = (MODEL + typed).split("\n")
        return {item.label: item for item in self.ask("completion", len(lines) - 1, len(lines[-1]))}


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("models"))
    yield editor
    editor.wait(editor.client.shutdown_async(None))
    editor.client.exit(None)
    editor.wait(editor.client.stop())
    editor.loop.close()


def columns(found):
    return found.range.start.line, found.range.start.character, found.range.end.character


def test_errors_come_and_go_as_one_types(editor):
    wrong = MODEL.replace("reals(4)", "reals(5)") + "let b = (1 +\n"
    shape, syntax = editor.open(wrong)
    assert columns(shape) == (3, 21, 26)
    assert "4 columns" in shape.message
    assert (syntax.range.start.line, syntax.severity) == (5, lsp.DiagnosticSeverity.Error)
    for version in range(1, len(MODEL) + 1):
        editor.type(MODEL[:version], version)
    assert editor.diagnostics(len(MODEL)) == []


def test_closing_clears_the_errors(editor):
    assert editor.open("let a = b", "untitled:Untitled-1")
    editor.client.text_document_did_close(lsp.DidCloseTextDocumentParams(lsp.TextDocumentIdentifier(editor.uri)))
    assert editor.diagnostics(None) == []


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_columns_count_utf16_units(editor, newline):
    line = 'let 𝜎 = len(["😀😀"]) + a + missing'  # noqa: RUF001
    (found,) = editor.open(newline.join(["let a = ones(7) # \f \u2028", line]))
    start = len(line[: line.index("missing")].encode("utf-16-le")) // 2
    assert columns(found) == (1, start, start + 7)
    assert "7" in editor.hover(1, start - 4)


def test_params_without_defaults_are_no_errors(editor):
    text = MODEL.replace("param sigma = 0.1", "param sigma").replace("let A = ones(3, 4)", "param A")
    found = editor.open(text + "assume nrom(x) <= 1\nparam A\n")
    severities = [(each.range.start.line, each.severity.name) for each in found]
    assert severities == [(0, "Information"), (1, "Information"), (5, "Error"), (6, "Error")]


def test_data_files_are_read_beside_the_model_and_again_when_they_change(editor):
    assert "A.csv" in editor.open('let A = load("A.csv")')[0].message
    for version, rows in enumerate([2, 5], 1):
        (editor.folder / "A.csv").write_text("1,2,3\n" * rows)
        editor.type('let A = load("A.csv")', version)
        assert editor.diagnostics(version) == []
        assert f"{rows} x 3" in editor.hover(0, 4)


def test_hover(editor):
    editor.open(MODEL + "let c = [A for A in range(2)] # A\n")
    assert "3 x 4" in editor.hover(3, 21)
    assert "signal" in editor.hover(4, 16)
    assert "target" in editor.hover(4, 9)
    assert "gaussian(mean" in editor.hover(3, 14)
    assert "observe NAME" in editor.hover(3, 0)
    assert "0.1" in editor.hover(3, 38)
    assert [editor.hover(*place) for place in [(3, 30), (5, 32), (6, 0), (99, 99)]] == [None] * 4


def test_definition_and_signature(editor):
    editor.open(MODEL)
    assert columns(editor.ask("definition", 3, 21)) == (1, 4, 5)
    assert editor.ask("signature_help", 3, 27).signatures[0].label.startswith("gaussian(")
    assert editor.ask("signature_help", 3, 42) is None


def test_completion_follows_the_context(editor):
    assert {"estimate", "assume"} < set(editor.offered("es"))
    assert "norm" not in editor.offered("")
    names = editor.offered("assume norm(")
    assert {"x", "abs", "pi", "p ="} < set(names)
    assert "3 x 4" in names["A"].detail
    assert "x" in editor.offered("assume 0 <=\n  ")
    assert "k" in editor.offered("estimate e[k in range(4)]: x[")
    assert "confidence =" in editor.offered('estimate e: x with loss = "l1", co')
    assert "confidence =" not in editor.offered("test t: a vs b with ")
    assert "likelihood" in editor.offered("fit f: ")
    assert list(editor.offered("data ")) == ["y"]
    assert [editor.offered(typed) for typed in ("# no", 'let b = load("a', "let ", "let b = A.")] == [{}] * 4


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['pygls'] = None; from infsup.cli import main; main(['lsp'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 2
    assert "infsup[editor]" in done.stderr
    assert "Traceback" not in done.stderr

"""Every example and every snippet of the manual runs, and every link in it leads somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import infsup
from infsup.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*/*") if path.suffix in (".inf", ".py"))


def label(path):
    return str(path.relative_to(ROOT))


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("path", EXAMPLES, ids=label)
def test_example(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("examples", path.parent.name)
    copy = Path(path.parent.name, path.name)
    if path.suffix == ".py":
        runpy.run_path(str(copy), run_name="__main__")
        return
    model = infsup.load(copy)
    solution = model.solve()
    assert all(name in model.explain() and name in repr(solution) for name in model.targets)
    for result in solution.values():
        assert (getattr(result, "solver_gap", None) or 0) <= 1e-4 or "local" in repr(result)


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_snippets(page, tmp_path, monkeypatch):
    """A page's blocks run in order, in one folder. A model that opens with `# NAME.inf` is saved under that name."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            exec(compile(code, label(page), "exec"), names)
        elif language == "inf":
            named = re.match(r"# (\w+\.inf)\b", code)
            path = Path(named[1] if named else "snippet.inf")
            path.write_text(code, encoding="utf-8")
            run("run", str(path))
        elif language == "sh":
            for line in code.splitlines():
                if line.startswith("infsup ") and line != "infsup lsp":
                    run(*shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

"""The commands. Exit status: 0 done; 2 the model, data or command is wrong; 1 a solver failed or a limit was met."""

import shutil
from dataclasses import replace
from importlib.resources import files as resources
from pathlib import Path
from typing import Any

import click

from infsup.api.inputs import refuse_unknown, selected
from infsup.api.model import Model
from infsup.api.solution import Solution, restore
from infsup.api.solving import attempt, settings
from infsup.api.sweep import sweep as swept
from infsup.api.tables import Rows
from infsup.api.workers import Workers
from infsup.backends.registry import available
from infsup.cli import options, outputs, printing
from infsup.cli.progress import Display
from infsup.compiler.driver import Request
from infsup.model.errors import InfsupError, ModelError

_INTERRUPTED = 130


def _page_name(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise ModelError(f"cannot tell the format of {path}", None, "end the report's name with `.html`")
    return path


_report = click.option("--report", type=options.FILE, callback=_page_name, help="Write an HTML page with plots.")


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InfsupError as error:
            click.echo(str(error), err=True)
            ctx.exit(2 if isinstance(error, ModelError) else 1)
        except MemoryError:
            click.echo("error: the memory ran out", err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("stopped", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="infsup")
def main() -> None:
    """Statistical inference with proof."""


@main.command()
@options.model
@options.backend
@options.targets
@options.gap
@click.option("--iterations", type=int, help="Stop each solve early. The risk is then larger, but still proved.")
@click.option("--seconds", type=float, help="The same, by time.")
@options.workers
@options.as_json
@click.option("--save", type=options.FILE, help="Save the procedures, for `infsup apply`.")
@options.output
@_report
def run(
    backend: str,
    targets: tuple[str, ...],
    gap: float,
    iterations: int | None,
    seconds: float | None,
    jobs: int,
    scheduler: str | None,
    as_json: bool,
    save: Path | None,
    output: tuple[str, ...],
    report: Path | None,
    **model: Any,
) -> None:
    """Design the model's targets, and apply them to its data."""
    recipe, estimates = options.recipe(**model), outputs.destinations(output)
    problem = recipe.problem()
    outputs.check_writable([save, report, *(path for _, path in estimates)], recipe.inputs())
    with Display() as display:
        request = Request(backend, settings(gap, iterations, seconds, display), mapper=Workers(jobs, scheduler))
        solution = attempt(problem, request, targets)
    printing.print_solution(solution, as_json)
    if save and solution:
        solution.save(save)
    _finish(solution, estimates, report)


@main.command()
@click.argument("file", type=options.FILE)
@options.data
@options.targets
@options.as_json
@options.output
@_report
def apply(
    file: Path,
    data: tuple[str, ...],
    targets: tuple[str, ...],
    as_json: bool,
    output: tuple[str, ...],
    report: Path | None,
) -> None:
    """Apply a saved solution to new data, which may have one data set a row."""
    observed, estimates = options.observed(data), outputs.destinations(output)
    outputs.check_writable([report, *(path for _, path in estimates)], [file, *observed.values()])
    saved = restore(file)
    saved = replace(saved, results={name: saved[name] for name in selected(list(saved), targets)})
    solution = saved.attempt(observed) if observed else saved
    printing.print_solution(solution, as_json)
    _finish(solution, estimates, report)


def _finish(solution: Solution, estimates: list[tuple[str, Path]], report: Path | None) -> None:
    """Write what there is, then report the targets that failed."""
    try:
        outputs.write_estimates(solution, estimates)
    finally:
        _write_report(solution, report)
        solution.checked()


def _write_report(found: Solution | Rows, path: Path | None) -> None:
    """The page lists the options that the source does not record."""
    if path:
        given = click.get_current_context().params
        flags = {"data": "--data", "truth": "--truth"}
        texts = [f"{flag} {text}" for name, flag in flags.items() for text in given.get(name, ())]
        found.report(path, given=texts)


@main.command()
@options.model
def check(**model: Any) -> None:
    """Report every error in the model, without solving."""
    options.recipe(**model).problem()
    click.echo(f"{model['path']}: no errors")


@main.command()
@options.model
@options.backend
@options.targets
def explain(backend: str, targets: tuple[str, ...], **model: Any) -> None:
    """Show the structure found, the method, its programs and their cost."""
    click.echo(Model.of(options.recipe(**model)).explain(backend, targets=targets))


@main.command()
@options.model
@click.option("--backend", "backends", multiple=True, metavar="B", help="By default, the four built-in ones.")
@options.targets
@options.gap
@click.option("--seconds", type=click.FloatRange(0, min_open=True), default=60.0, help="The limit for each backend.")
@options.as_json
@_report
def compare(
    backends: tuple[str, ...],
    targets: tuple[str, ...],
    gap: float,
    seconds: float,
    as_json: bool,
    report: Path | None,
    **model: Any,
) -> None:
    """Show each backend's proved risk, own claim, gap, time and memory."""
    compiled = Model.of(options.recipe(**model))
    outputs.check_writable([report], compiled.recipe.inputs())
    with Display() as display:
        rows = compiled.compare(backends, targets=targets, gap=gap, seconds=seconds, progress=display)
    printing.print_json(rows.to_dict()) if as_json else printing.print_table(*rows.table())
    _write_report(rows, report)
    if len(rows.errors) == len(rows.rows):
        raise rows.errors[0]


@main.command()
@options.model
@click.option("--trials", type=int, help="By default 10,000, or 200 where each trial needs a solve.")
@click.option("--truth", multiple=True, metavar="NAME=EXPR", help="A signal's value; by default the hardest found.")
@options.backend
@options.targets
@options.workers
@options.as_json
@_report
def simulate(
    trials: int | None,
    truth: tuple[str, ...],
    backend: str,
    targets: tuple[str, ...],
    jobs: int,
    scheduler: str | None,
    as_json: bool,
    report: Path | None,
    **model: Any,
) -> None:
    """Set each target's risk on simulated data beside the proved one."""
    from infsup.api.simulate import simulate as simulated

    recipe = options.recipe(**model)
    problem, signals = recipe.problem(), recipe.constants(options.expressions("--truth", truth))
    outputs.check_writable([report], recipe.inputs())
    with Display() as display:
        request = Request(backend, settings(progress=display), mapper=Workers(jobs, scheduler))
        solution = simulated(recipe, problem, request, targets, trials, recipe.seed, signals)
    printing.print_solution(solution, as_json)
    _finish(solution, [], report)


@main.command()
@options.model
@click.option("--over", multiple=True, required=True, metavar="NAME=EXPR", help="A param, and its list of values.")
@options.backend
@options.targets
@options.gap
@options.workers
@options.as_json
@_report
def sweep(
    over: tuple[str, ...],
    backend: str,
    targets: tuple[str, ...],
    gap: float,
    jobs: int,
    scheduler: str | None,
    as_json: bool,
    report: Path | None,
    **model: Any,
) -> None:
    """Solve the model at every combination of some params' values."""
    recipe, grid = options.recipe(**model), options.constants("--over", over, model["seed"])
    outputs.check_writable([report], recipe.inputs())
    with Display() as display:
        rows = swept(recipe, grid, Request(backend, settings(gap, progress=display)), targets, Workers(jobs, scheduler))
    printing.print_json(rows.to_dict()) if as_json else printing.print_table(*rows.table())
    _write_report(rows, report)
    if rows.errors:
        raise rows.errors[0]


@main.command()
@options.model
@click.argument("file", type=options.FILE)
@click.option("--target", metavar="NAME", help="Needed where the model has several.")
def export(file: Path, target: str | None, **model: Any) -> None:
    """Write a target's conic program as .cbf or .dat-s."""
    count = Model.of(options.recipe(**model)).export(file, target)
    click.echo(f"wrote {file}" + (f", the first of up to {count:,} programs" if count > 1 else ""))


@main.command()
def backends() -> None:
    """List the backends."""
    rows = [
        (row.name, row.version, ", ".join(row.solvers), row.problem or f"cones: {', '.join(row.cones)}")
        for row in available()
    ]
    own = [
        ("structured", "", "", "ellitope designs and fits, by methods of their own, at sizes that others cannot reach"),
        ("auto", "", "", "the default: chooses by predicted cost, and tries another if one fails"),
    ]
    printing.print_table(("backend", "version", "solvers behind it", "takes"), rows + own)


@main.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some editors always pass it
def lsp() -> None:
    """Serve an editor: errors, shapes on hover and completion."""
    try:
        from infsup.editors.server import serve
    except ImportError:
        raise ModelError("the language server needs pygls", None, "install `infsup[editor]`") from None
    serve()


@main.command()
@click.argument("name", required=False)
def examples(name: str | None) -> None:
    """List the bundled examples, or copy one into a new folder here."""
    bundled = sorted(Path(str(resources("infsup.examples"))).iterdir())
    models = {folder.name: path for folder in bundled for path in folder.glob(f"{folder.name}.*")}
    models |= {folder.name: path for folder in bundled for path in folder.glob(f"{folder.name}.inf")}
    if name is None:
        titles = [path.read_text(encoding="utf-8").split("\n")[0].strip('#" ') for path in models.values()]
        printing.print_table(("example", "what it does"), zip(models, titles, strict=True))
        return
    refuse_unknown([name], models, "example")
    try:
        shutil.copytree(models[name].parent, name, ignore=shutil.ignore_patterns("__pycache__"))
    except OSError as error:
        raise ModelError(f"cannot create the folder {name}: {error.strerror or error}") from None
    runner = "infsup run" if models[name].suffix == ".inf" else "python"
    click.echo(f"copied; now try: {runner} {Path(name, models[name].name)}")

"""The `%%inf` cell magic, which `%load_ext infsup` adds."""

from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from infsup.api.model import Model
from infsup.api.recipe import Recipe
from infsup.api.solution import Solution
from infsup.dsl.parser import parse
from infsup.model.errors import InfsupError, Source


@magics_class
class InfsupMagics(Magics):
    @magic_arguments()
    @argument("name", nargs="?", help="Keep the solution in this variable.")
    @argument("--model", metavar="NAME", help="Keep the checked model in this variable, for sweeps and simulations.")
    @argument("--data", action="append", default=[], metavar="NAME[=VARIABLE]", help="What was observed for NAME.")
    @argument("--backend", default="auto", metavar="B")
    @argument("--target", action="append", default=[], metavar="NAME", help="Only this target or family.")
    @argument("--seed", type=int, default=0, help="The seed of `randn`.")
    @cell_magic
    def inf(self, line: str, cell: str) -> Solution:
        """Solve the model in this cell. A `param` takes the value of the variable of its name, if there is one."""
        assert self.shell
        options, variables = parse_argstring(self.inf, line), self.shell.user_ns
        for name in filter(None, (options.name, options.model)):
            if not name.isidentifier():
                raise UsageError(f"`{name}` cannot be the name of a variable")
        source = Source("<cell>", "\n" + cell)  # the magic's own line counts in a notebook's line numbers
        declared = [found for found in parse(source)[0] if found.keyword == "param"]
        taken = {found.name.text: found for found in declared if found.name and found.name.text in variables}
        if replaced := [name for name, statement in taken.items() if statement.body]:
            # A stray variable from an earlier cell must not change the model unseen.
            display({"text/plain": f"From the notebook, in place of the default: {', '.join(replaced)}"}, raw=True)
        params, data = {name: variables[name] for name in taken}, _observed(options.data, variables)
        try:
            model = Model.of(Recipe(source, params, Path.cwd(), options.seed, data))
            _keep(variables, options.model, model)
            solution = model.solve(options.backend, targets=options.target)
        except InfsupError as error:
            if error.solution:
                _keep(variables, options.name, error.solution)
                display(error.solution)
            # IPython shows these lines in place of a traceback, and still stops a run of all cells.
            error._render_traceback_ = str(error).splitlines  # type: ignore[attr-defined]
            raise
        _keep(variables, options.name, solution)
        return solution


def _keep(variables: dict[str, Any], name: str | None, value: object) -> None:
    if name:
        variables[name] = value


def _observed(texts: list[str], variables: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for text in texts:
        name, _, variable = text.partition("=")
        if (variable or name) not in variables:
            raise UsageError(f"`--data {text}`: the notebook has no variable `{variable or name}`")
        found[name] = variables[variable or name]
    return found

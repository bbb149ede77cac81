"""How a built-in is declared and called. Its function takes a `Term` for each argument that was written."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from infsup.dsl import messages
from infsup.dsl.inputs import Inputs
from infsup.dsl.syntax import Name
from infsup.dsl.values import Term, Value
from infsup.model.errors import ModelError


@dataclass(frozen=True)
class Builtin:
    """`signature` and `doc` are for users. A function whose first parameter is `outside` is handed the `Inputs`."""

    signature: str
    doc: str
    function: Callable[..., Value]

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    @cached_property
    def _parameters(self) -> inspect.FullArgSpec:
        return inspect.getfullargspec(self.function)

    def call(self, inputs: Inputs, arguments: Sequence[Term], keywords: Mapping[Name, Term]) -> Value:
        takes = self._parameters
        handed = [inputs] if takes.args[:1] == ["outside"] else []
        positional = takes.args[len(handed) :]
        if len(arguments) > len(positional) and not takes.varargs:
            message = f"`{self.name}` takes {messages.counted(len(positional), 'argument')} without a name"
            habit = messages.POSITIONAL_HABITS.get(self.name, self._usage)
            raise ModelError(message, arguments[len(positional)].span, habit)
        for name in keywords:
            if name.text in takes.args[: len(handed) + len(arguments)]:
                raise ModelError(f"`{name.text}` is given twice", name.span, self._usage)
            if name.text not in positional and name.text not in takes.kwonlyargs and not takes.varkw:
                hints = messages.near(name.text, positional + takes.kwonlyargs)
                raise ModelError(f"`{self.name}` has no argument `{name.text}`", name.span, *hints, self._usage)
        named = {name.text: term for name, term in keywords.items()}
        required = positional[len(arguments) : len(positional) - len(takes.defaults or ())]
        for wanted in required + [name for name in takes.kwonlyargs if name not in (takes.kwonlydefaults or ())]:
            if wanted not in named:
                raise ModelError(f"`{self.name}` needs the argument `{wanted}`", None, self._usage)
        return self.function(*handed, *arguments, **named)

    @property
    def _usage(self) -> str:
        return f"the form is `{self.signature}`"


def builtin(signature: str, doc: str) -> Callable[[Callable[..., Value]], Builtin]:
    return lambda function: Builtin(signature, doc, function)

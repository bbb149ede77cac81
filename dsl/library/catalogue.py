"""Every built-in, by name."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from infsup.dsl.library import constants, convex, linear, schemes, sets, transforms
from infsup.dsl.library.builtin import Builtin
from infsup.dsl.values import Value

BUILTINS: Mapping[str, Builtin] = MappingProxyType(
    {
        found.name: found
        for module in (constants, linear, transforms, convex, sets, schemes)
        for found in vars(module).values()
        if isinstance(found, Builtin)
    }
)

CONSTANTS: Mapping[str, Value] = MappingProxyType(
    {"pi": np.float64(np.pi), "inf": np.float64(np.inf), "true": np.True_, "false": np.False_, "None": None}
)

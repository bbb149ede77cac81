"""The user's own weights."""

import numpy as np

from infsup.compiler.estimation.linear.certificate import bias_columns, rounding_sizes
from infsup.compiler.estimation.linear.setting import Setting
from infsup.compiler.sets.allowed import describe_direction
from infsup.model.errors import ModelError
from infsup.model.operators import Array, dense


def given_estimate(setting: Setting) -> tuple[Array, Array] | None:
    """The weights and the offset that the target states, if any. It is an error for their risk to be infinite."""
    target, region = setting.target, setting.region
    if target.weights is None:
        return None
    weights = np.array(dense(target.weights), float).reshape(target.expression.rows, -1)
    offset = np.zeros(len(weights)) + (0.0 if target.offset is None else np.ravel(target.offset))
    slopes = np.abs(bias_columns(setting, weights, offset)[0] @ region.lines)
    if (is_biased := (slopes > 1e-11 * rounding_sizes(setting, weights, region.line_sizes)).any(axis=0)).any():
        direction = describe_direction(setting.problem, setting.space.point(region.lines[:, is_biased.argmax()]))
        notes = (
            f"the direction is {direction}",
            "bound the signal in that direction, or make the weights exact along it",
        )
        raise ModelError("these weights have no finite risk: their bias grows without limit", target.span, *notes)
    for (observation, place), (term, _) in zip(setting.features.varying, setting.varying, strict=True):
        if np.delete(weights[:, place], term.usable, axis=1).any():
            message = f"these weights have no finite risk: the variance of `{observation.name}` has no bound"
            raise ModelError(message, target.span, "bound the signal")
    return weights, offset

"""Estimates that are affine in the observations, with a proved worst-case risk."""

from infsup.compiler.estimation.linear.planning import plans

__all__ = ["plans"]

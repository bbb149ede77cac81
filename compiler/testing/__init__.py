"""Hypothesis tests."""

from infsup.compiler.testing.planning import plans

__all__ = ["plans"]

"""Maximum likelihood and other M-estimates."""

from infsup.compiler.fitting.planning import plans

__all__ = ["plans"]

"""The command line."""

from infsup.cli.commands import main

__all__ = ["main"]

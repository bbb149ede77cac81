"""The grammars of the language."""

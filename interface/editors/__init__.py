"""Support for notebooks and editors: a cell magic, a Pygments lexer and a language server."""

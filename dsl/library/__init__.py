"""The built-in functions, sets and schemes."""

"""The limits on a model, each well above real use. Input past one is refused at once."""

NESTING = 100  # brackets, calls and set operations inside one another
ARRAY_ENTRIES = 200_000_000  # stored numbers in one array
COMPREHENSION_ITEMS = 1_000_000  # in one statement, nested ones included
UNION_PIECES = 10_000
HYPOTHESIS_PAIRS = 500_000

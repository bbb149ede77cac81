"""The limits on a model, each well above real use. Input past one is refused at once."""

NESTING = 100  # brackets, calls and set operations inside one another
ARRAY_ENTRIES = 200_000_000  # stored numbers in one array
MODEL_ENTRIES = 1_000_000_000  # in all the arrays that a model names
COMPREHENSION_ITEMS = 1_000_000  # in one statement, nested ones included
ARRAY_AXES = 16
SET_PARTS = 50_000  # constraints in one set value, counting each use of another set
OPERATOR_PARTS = 5_000  # transforms in one expression that is too large to multiply out
ERRORS = 100  # reported for one file
FAMILY_MEMBERS = 100_000  # hypotheses or targets in one statement
UNION_PIECES = 10_000
HYPOTHESIS_PAIRS = 500_000
SWEEP_POINTS = 100_000
TRIALS = 100_000_000

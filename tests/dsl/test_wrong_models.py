"""Each model in `wrong/` must give exactly the messages stored beside it.

To store them anew: `PYTHONPATH=tests python tests/dsl/test_wrong_models.py`, then read the difference.
"""

from pathlib import Path

import pytest
from language_support import errors_of

MODELS = sorted(Path(__file__).parent.glob("wrong/*.inf"))


def messages(path):
    return f"{errors_of(path.read_text('utf-8'))}\n"


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_messages(path):
    assert messages(path) == path.with_suffix(".txt").read_text("utf-8")


if __name__ == "__main__":
    for path in MODELS:
        path.with_suffix(".txt").write_text(messages(path), "utf-8")

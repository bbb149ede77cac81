"""NumPy and SciPy may each bring a pool of BLAS threads, and the idle pool spins while the other works."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from infsup.backends.shared import Shared

_SMALL = 200  # below this side, waking a thread costs more than it gains


@contextmanager
def blas_threads(side: int = _SMALL) -> Iterator[None]:
    """While it is entered, only NumPy's pool runs threads, and none does for small matrices."""
    with _SCIPY_ALONE, _OTHERS_ALONE if side < _SMALL else nullcontext():
        yield


def _comes_with_scipy(library: Path) -> bool:
    return bool({"scipy", "scipy.libs"} & {library.parent.name, library.parent.parent.name})


@cache
def _pools(of_scipy: bool) -> Any:
    paths = [pool.filepath for pool in _every_pool().lib_controllers]
    return _every_pool().select(filepath=[path for path in paths if _comes_with_scipy(Path(path)) == of_scipy])


@cache
def _every_pool() -> Any:
    import scipy.linalg  # noqa: F401  (its pool is found only once it is loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_SCIPY_ALONE = Shared(lambda: _pools(of_scipy=True).limit(limits=1))
_OTHERS_ALONE = Shared(lambda: _pools(of_scipy=False).limit(limits=1))

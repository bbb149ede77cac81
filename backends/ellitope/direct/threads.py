"""NumPy and SciPy may each bring a pool of BLAS threads, and the idle pool spins while the other works."""

from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

_SMALL = 200  # below this side, waking a thread costs more than it gains


def blas_threads(side: int) -> AbstractContextManager[Any]:
    """While it is entered, only NumPy's pool runs threads, and none does for small matrices."""
    pools = _pools()
    if side >= _SMALL:
        paths = [pool.filepath for pool in pools.lib_controllers]
        pools = pools.select(filepath=[path for path in paths if _comes_with_scipy(Path(path))])
    limit: AbstractContextManager[Any] = pools.limit(limits=1)
    return limit


def _comes_with_scipy(library: Path) -> bool:
    return bool({"scipy", "scipy.libs"} & {library.parent.name, library.parent.parent.name})


@cache
def _pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")

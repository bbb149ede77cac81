"""Measure infsup beside its peers, and print Markdown tables: `python benchmarks/run.py [--seed S] [PART]...`"""

import os
import platform
from functools import partial
from importlib.metadata import version

import adapters
import click
import ellitopes
import fits
import pairwise
import scalar
import scaling
import workflow

USUAL = {
    "families": ellitopes.against_scs,
    "large": ellitopes.large,
    "separable": ellitopes.separable,
    "periodic": ellitopes.periodic,
    "other-sets": ellitopes.other_sets,
    "lower-bounds": ellitopes.lower_bounds,
    "scalar": scalar.box_with_free_directions,
    "pairs": pairwise.many_pairs,
    "regressions": fits.regressions,
    "graphical": fits.graphical_lasso,
    "large-fits": fits.large_fits,
    "start-up": workflow.start_up,
    "adapters": adapters.overhead,
    "rows": workflow.applying,
    "examples": workflow.examples,
}
SLOW = {
    "families-128": partial(ellitopes.against_scs, n=128),
    "blocks-2048": partial(ellitopes.large, sizes=((2048, ("blocks",)),)),
    "tenfold": scaling.tenfold,
    "predictions": scaling.predictions,
}


@click.command(help=f"By default, every part but the slow ones: {', '.join(SLOW)}.")
@click.argument("parts", nargs=-1, type=click.Choice([*USUAL, *SLOW]))
@click.option("--seed", type=int, default=2027, show_default=True)
def main(parts, seed):
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "clarabel", "cvxpy", "scs"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {libraries}; seed {seed}")
    for part in parts or USUAL:
        (USUAL | SLOW)[part](seed)


if __name__ == "__main__":
    main()

"""The command line in a child process with 2 GB to spare and 30 s of processor time. Children share one import."""

import multiprocessing
import os
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from infsup.cli import main


def run_capped(folder, arguments):
    """The exit status, and everything that was printed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "infsup.cli", "infsup.dsl", "infsup.compiler.estimation.linear"])
    child = context.Process(target=_child, args=(folder, arguments))
    child.start()
    child.join()
    return child.exitcode, Path(folder, "output.txt").read_text()


def _child(folder, arguments):
    os.chdir(folder)
    output = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(output, stream)
    threadpool_limits(1)
    process = psutil.Process()
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2 * 10**9,) * 2)
    process.rlimit(psutil.RLIMIT_CPU, (30, 30))
    main(arguments)

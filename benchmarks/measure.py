"""What the benchmarks share: timing, a fresh process for memory, and tables."""

import statistics
import time
from pathlib import Path

from loky import ProcessPoolExecutor


def timed(work, repeats=5, budget=5.0):
    """The median seconds over some runs, and the last result. Slow work runs once."""
    seconds, deadline = [], time.perf_counter() + budget
    while len(seconds) < repeats and (not seconds or time.perf_counter() + seconds[-1] < deadline):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def in_fresh_process(work, *arguments):
    """The result, and the process's peak memory in MB."""
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(_with_peak, work, arguments).result()


def _with_peak(work, arguments):
    result = work(*arguments)
    # Linux only. `getrusage` would start from the parent's peak.
    return result, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


class Table:
    """Markdown rows, printed as they are measured."""

    def __init__(self, title, *header):
        print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)

    def row(self, *cells):
        print(f"| {' | '.join(map(_cell, cells))} |", flush=True)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)

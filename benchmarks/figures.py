"""How the benchmarks time a call and print a figure."""

import statistics
import time


def duration(seconds):
    unit, scale = ("µs", 1e6) if seconds < 0.9995e-3 else ("ms", 1e3) if seconds < 0.9995 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


def verdict(holds):
    return "holds" if holds else "MISSED"


def median_times(calls, repeats):
    """Each call's median. They take turns, so that a slow spell of the machine falls on all alike."""
    took = [[] for _ in calls]
    for _ in range(repeats):
        for call, times in zip(calls, took, strict=True):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in took]

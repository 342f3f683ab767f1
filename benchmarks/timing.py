"""What the benchmarks share."""

import platform
import time
from collections.abc import Callable
from pathlib import Path


def best_time(work: Callable[[], object], *, seconds: float = 1.0, least: int = 3) -> float:
    """The fastest of several runs, after one to warm up."""
    work()
    times: list[float] = []
    while len(times) < least or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    models = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    processor = f"{models[0]}, {len(models)} cores" if models else platform.processor()
    return f"{processor}, Python {platform.python_version()}"

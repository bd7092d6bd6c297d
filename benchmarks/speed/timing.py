"""What both sides of the comparison share. Each runs in a process of its own, and prints one line of JSON."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

CLASSES = 31
WARM_UP = 2


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median time of `work`, which the caller has warmed up."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def answer(*works: Callable[..., dict[str, float]]) -> None:
    """Runs the function that the command line names, on the keywords that follow it as JSON."""
    name, arguments = sys.argv[1:]
    print(json.dumps({work.__name__: work for work in works}[name](**json.loads(arguments))))

"""What all sides of the comparison share. Each runs in a process of its own, and prints one line of JSON."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

CLASSES = 31
WARM_UP = 2


class Usage(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def process(command: Sequence[Any], until: str | None = None) -> Usage:
    """Runs a command on the CPU. With `until`, it is ended once it has printed a line that holds this."""
    environment, start = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}, time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as messages,
        subprocess.Popen(list(map(str, command)), -1, None, None, subprocess.PIPE, messages, env=environment) as child,
    ):
        assert child.stdout
        lines = map(bytes.decode, child.stdout)
        output = "".join(lines) if until is None else next((line for line in lines if until in line), "")
        stopped = time.perf_counter() if until and output else None
        if stopped:
            child.terminate()
        _, status, usage = os.wait4(child.pid, 0)
        if status and not stopped:
            messages.seek(0)
            sys.exit(f"{messages.read()[-3000:]}\nThis failed: {' '.join(map(str, command))[:300]}")
    peak = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return Usage((stopped or time.perf_counter()) - start, peak, output)


def call(python: str, side: str, work: str, **arguments: Any) -> Usage:
    """Runs one side's function. If that gives its own `seconds`, they stand for those of the whole process."""
    usage = process([python, "-m", f"benchmarks.speed.{side}", work, json.dumps(arguments, default=str)])
    return usage._replace(seconds=json.loads(usage.output.splitlines()[-1]).get("seconds", usage.seconds))


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median time of `work`, which the caller has warmed up."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def timed_features(extract: Callable[[Any], Any], files: Any, out: str, warm_up: int = WARM_UP) -> dict[str, float]:
    """Times `extract` after a warm-up, and saves what it gave, if `out` says where."""
    extract(files[:warm_up])
    found: list[Any] = []
    took = seconds(lambda: found.extend(extract(files)))
    if out:
        np.save(out, np.stack(found))
    return {"seconds": took}


def load(path: str | Path) -> np.ndarray:
    """How the peers read a file."""
    with Image.open(path) as image:
        return np.array(image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))


def answer(*works: Callable[..., dict[str, float]]) -> None:
    """Runs the function that the command line names, on the keywords that follow it as JSON."""
    name, arguments = sys.argv[1:]
    print(json.dumps({work.__name__: work for work in works}[name](**json.loads(arguments))))

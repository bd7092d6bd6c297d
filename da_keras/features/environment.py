"""Settings that libraries take only from the environment, given to them without leaving a trace in it."""

import contextlib
import os
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def default(name: str, value: str) -> Iterator[None]:
    """Sets a variable for the length of the block, unless the user has set it."""
    ours = name not in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if ours:
            del os.environ[name]


def import_onnxruntime() -> ModuleType:
    """Its official builds send telemetry, unless this is set when it is first imported."""
    with default("ORT_DISABLE_TELEMETRY", "1"):
        import onnxruntime
    return onnxruntime

"""What the processor has, and the settings that libraries take only from the environment."""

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


def cpu_has(instructions: str) -> bool:
    """By NumPy's name for them. It asks the processor itself, on every system."""
    from numpy._core._multiarray_umath import __cpu_features__

    return bool(__cpu_features__.get(instructions))


def for_tensorflow() -> dict[str, str]:
    """What a command sets before it imports TensorFlow."""
    # With AVX2 alone, oneDNN convolves a batch of one image in its reference code, some fifty times as slowly.
    return {"TF_ENABLE_ONEDNN_OPTS": "0"} if cpu_has("AVX2") and not cpu_has("AVX512F") else {}


def import_onnxruntime() -> ModuleType:
    """Its official builds send telemetry, unless this is set when it is first imported."""
    with default("ORT_DISABLE_TELEMETRY", "1"):
        import onnxruntime
    return onnxruntime

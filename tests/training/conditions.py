"""What a test can subject training to."""

import contextlib

import pytest
from tensorflow.python.framework import config

from da_keras.training import checkpoints


@contextlib.contextmanager
def stopped_after(stage, step):
    """Interrupts the training inside it, once that step's checkpoint is written."""
    save = checkpoints.save

    def save_and_stop(folder, values, history):
        save(folder, values, history)
        if (folder.name, len(history)) == (stage, step):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save", save_and_stop)
        yield


@contextlib.contextmanager
def op_determinism():
    """As on a GPU. TensorFlow has no public way to turn it off again."""
    config.enable_op_determinism()
    try:
        yield
    finally:
        config.disable_op_determinism()

"""The one training loop, for any number of devices."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from da_keras.data.pipeline import Batches
from da_keras.errors import UserError
from da_keras.model import DomainAdapter
from da_keras.progress import bar, log
from da_keras.training import checkpoints
from da_keras.training.devices import Devices
from da_keras.training.recipe import Recipe

_CHECKPOINT_SECONDS = 120
_CHECKPOINTS_PER_RUN = 10
_LOGGED_POINTS = 100

History = dict[str, np.ndarray]


@contextlib.contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into an event, so that the step can finish and be saved. A second one acts at once."""
    stop = threading.Event()

    def handle(number: int, frame: Any) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def sgd(recipe: Recipe, learning_rate: float) -> keras.Optimizer:
    """SGD with momentum, whose rate falls along a cosine to a tenth."""
    schedule = keras.optimizers.schedules.CosineDecay(learning_rate, recipe.steps, alpha=0.1)
    optimizer = keras.optimizers.SGD(schedule, float(recipe.momentum))
    return keras.optimizers.LossScaleOptimizer(optimizer) if recipe.precision == "mixed_float16" else optimizer


def _state(model: DomainAdapter) -> list[keras.Variable]:
    """Weights, BatchNorm's statistics, dropout's seeds and the optimiser's variables."""
    layers: Sequence[keras.Layer] = (model.tower, *model.terms)
    return [*(variable for layer in layers for variable in layer.variables), *model.optimizer.variables]


@dataclasses.dataclass
class Trainer:
    """Runs the stages of a job. Given folders for them, each stage is checkpointed, so that it resumes, and logged."""

    devices: Devices
    checkpoints: Path | None = None
    logs: Path | None = None
    histories: dict[str, History] = dataclasses.field(default_factory=dict)

    def step_function(self, model: DomainAdapter, xla: bool) -> Callable[[Any], tf.Tensor]:
        """A function that takes a batch from an iterator, trains on it, and returns the values of `log_names`."""
        strategy = self.devices.strategy

        def step(data: Any) -> tf.Tensor:
            logs = model.train_step(data, track=False)
            return tf.stack([logs[name] for name in model.log_names])

        replica_step = tf.function(step, jit_compile=True, autograph=False) if xla else step
        # Every replica has computed the logs on the whole batch, so the first one's will do.
        return tf.function(
            lambda iterator: strategy.experimental_local_results(strategy.run(replica_step, (next(iterator),)))[0],
            autograph=False,
        )

    def iterator(self, batches: Batches, start: int, stop: int) -> Any:
        dataset = batches.dataset(start, stop, self.devices.replicas, self.devices.own_replicas)
        return iter(self.devices.strategy.distribute_datasets_from_function(lambda context: dataset))

    def fit(self, stage: str, model: DomainAdapter, batches: Batches, steps: int, xla: bool = False) -> None:
        """Trains a built and compiled model until it has made `steps` updates."""
        restored = checkpoints.restore(self.checkpoints / stage, _state(model)) if self.checkpoints else None
        history = [] if restored is None else list(restored)
        if 0 < len(history) < steps:
            log.info("Resuming %s at step %d.", stage, len(history))
        if len(history) < steps:
            self._train(stage, model, batches, steps, xla, history)
        self.histories[stage] = dict(zip(model.log_names, np.array(history).T, strict=True))

    def _train(
        self, stage: str, model: DomainAdapter, batches: Batches, steps: int, xla: bool, history: list[np.ndarray]
    ) -> None:
        start = saved = len(history)
        saved_at = time.monotonic()
        run, iterator = self.step_function(model, xla), self.iterator(batches, start, steps)
        with _deferred_stop() as stop:
            for step in bar(range(start + 1, steps + 1), f"Training {stage}", steps, "step", initial=start):
                history.append(run(iterator).numpy())
                broken = [n for n, value in zip(model.log_names, history[-1], strict=True) if not np.isfinite(value)]
                if broken:
                    # The total comes first, and is to blame only if no part of it is.
                    raise _diverged(stage, step, "the loss term " + ", ".join(broken[1:] or broken))
                stopping = self.devices.any(stop.is_set())
                due = step - saved >= steps // _CHECKPOINTS_PER_RUN or time.monotonic() - saved_at > _CHECKPOINT_SECONDS
                if step == steps or stopping or (due and self.checkpoints):
                    self._save(stage, model, np.array(history), saved, steps)
                    saved, saved_at = step, time.monotonic()
                if stopping:
                    raise KeyboardInterrupt

    def _save(self, stage: str, model: DomainAdapter, history: np.ndarray, since: int, steps: int) -> None:
        values = [variable.numpy() for variable in _state(model)]
        if not all(np.isfinite(value).all() for value in values):
            raise _diverged(stage, len(history), "a weight")
        if not (self.checkpoints and self.logs and self.devices.is_chief):
            return
        checkpoints.save(self.checkpoints / stage, values, history)
        writer = tf.summary.create_file_writer(str(self.logs / stage))
        with contextlib.closing(writer), writer.as_default():
            for step in range(len(history), since, -max(1, steps // _LOGGED_POINTS))[::-1]:
                for name, value in zip(model.log_names, history[step - 1], strict=True):
                    tf.summary.scalar(name, value, step)


def _diverged(stage: str, step: int, what: str) -> UserError:
    return UserError(
        f"Training {stage} stopped at step {step}: {what} is not finite. Any earlier checkpoint is kept. "
        "Try a lower --learning_rate or loss weight in a new --run_dir."
    )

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

from da_keras.data.batches import Batches
from da_keras.errors import UserError
from da_keras.model import DomainAdapter
from da_keras.progress import bar, log
from da_keras.training import checkpoints, optimizers
from da_keras.training.devices import Devices

_CHECKPOINT_SECONDS = 120
_CHECKPOINTS_PER_RUN = 10
_LOGGED_POINTS = 100
# Workers must wait for their devices to agree on stopping, so they do it only this often.
_STEPS_PER_VOTE = 10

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


def _state(model: DomainAdapter) -> checkpoints.State:
    layers: Sequence[keras.Layer] = (model.tower, *model.terms)
    variables = [variable for layer in layers for variable in layer.variables]
    return checkpoints.State(variables, *optimizers.split_state(model.optimizer))


def _checked(stage: str, names: Sequence[str], pending: list[tf.Tensor], since: int) -> np.ndarray:
    """Waits for the logs of the steps after `since`, and names the first loss among them that is not finite."""
    logs = tf.stack(pending).numpy()
    for step, finite in enumerate(np.isfinite(logs), start=since + 1):
        if broken := [name for name, ok in zip(names, finite, strict=True) if not ok]:
            # The total comes first, and is to blame only if no part of it is.
            raise _diverged(stage, step, "the loss term " + ", ".join(broken[1:] or broken))
    return logs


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
        """The steps are queued on the device, and the host waits for them only when it logs and saves."""
        start, saved_at, pending = len(history), time.monotonic(), []
        run, iterator = self.step_function(model, xla), self.iterator(batches, start, steps)
        with _deferred_stop() as stop:
            for step in bar(range(start + 1, steps + 1), f"Training {stage}", steps, "step", initial=start):
                pending.append(run(iterator))
                votes = self.devices.workers == 1 or step % _STEPS_PER_VOTE == 0 or step == steps
                stopping = votes and self.devices.any(stop.is_set())
                due = len(pending) >= steps // _CHECKPOINTS_PER_RUN or time.monotonic() - saved_at > _CHECKPOINT_SECONDS
                if step == steps or stopping or due:
                    since = len(history)
                    history.extend(_checked(stage, model.log_names, pending, since))
                    if self.checkpoints or step == steps:
                        self._save(stage, model, np.array(history), since, steps)
                    saved_at, pending = time.monotonic(), []
                if stopping:
                    raise KeyboardInterrupt

    def _save(self, stage: str, model: DomainAdapter, history: np.ndarray, since: int, steps: int) -> None:
        values = _state(model).values()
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

"""Where and in which precision training runs."""

import dataclasses
import functools
import os
from typing import Any

import keras
import tensorflow as tf

from da_keras.errors import UserError
from da_keras.features import bfloat16


@dataclasses.dataclass(frozen=True)
class Devices:
    """A `tf.distribute` strategy, and this process's place among the workers. Worker 0 is the chief."""

    strategy: tf.distribute.Strategy
    worker: int = 0
    workers: int = 1

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def own_replicas(self) -> range:
        count = self.replicas // self.workers
        return range(self.worker * count, (self.worker + 1) * count)

    def any(self, flag: bool) -> bool:
        """Waits for every worker, and tells whether any of them raised its flag."""
        if self.workers == 1:
            return flag
        flags = self.strategy.run(lambda: tf.constant(float(flag)))
        return bool(self.strategy.reduce("sum", flags, axis=None))


@functools.cache
def discover() -> Devices:
    """The cluster in `TF_CONFIG`, or else this machine's GPUs or CPU. Call it before any other TensorFlow work."""
    if has_gpu():
        tf.config.experimental.enable_op_determinism()  # So that a resumed run equals an undisturbed one.
    if os.environ.get("TF_CONFIG"):
        try:
            resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
            cluster = resolver.cluster_spec().as_dict()
            tasks = [(job, i) for job in ("chief", "worker") for i in range(len(cluster.get(job, ())))]
            worker = tasks.index((resolver.task_type, resolver.task_id))
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(f"TF_CONFIG must name a cluster and this process's task in it ({error}).") from error
        return Devices(tf.distribute.MultiWorkerMirroredStrategy(resolver), worker, len(tasks))
    several = len(tf.config.get_visible_devices("GPU")) > 1
    return Devices(tf.distribute.MirroredStrategy() if several else tf.distribute.get_strategy())


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def fastest_precision() -> str:
    """Mixed precision where the hardware computes in it, and float32 elsewhere."""
    if gpus := tf.config.get_visible_devices("GPU"):
        capability = min(tf.config.experimental.get_device_details(g).get("compute_capability", (0, 0)) for g in gpus)
        return "mixed_bfloat16" if capability >= (8, 0) else "mixed_float16" if capability >= (7, 0) else "float32"
    return "mixed_bfloat16" if bfloat16.supported() else "float32"


def working_copy(model: keras.Model, precision: str) -> keras.Model:
    """A copy in the current strategy's scope that computes in `precision`. The original stays plain, for export."""

    def clone(step: keras.Operation) -> Any:
        # A bare operation has no precision of its own; it follows its inputs.
        policy = {"dtype": precision} if isinstance(step, keras.Layer) else {}
        return type(step).from_config({**step.get_config(), **policy})

    copy = keras.models.clone_model(model, clone_function=clone, recursive=True)
    copy.set_weights(model.get_weights())
    return copy

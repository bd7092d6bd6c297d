"""Deep Reconstruction-Classification Network (Ghifary et al., 2016): fc7 must also suffice to redraw the target."""

import keras
from keras import layers, ops

from da_keras.losses import Tensor
from da_keras.methods.task import Task
from da_keras.terms import Batch, Term
from da_keras.training.tower import Tower

_MAX_SIDE = 64
_WEIGHT = 1.0


class Reconstruction(Term):
    """The mean squared error, on pixels in 0..1, of a decoder from the target's fc7 to its images."""

    needs_inputs = True

    def build_for(self, shapes: dict[str, tuple[int | None, ...]]) -> None:
        quarter = min(shapes["inputs"][1] or _MAX_SIDE, _MAX_SIDE) // 4
        self.decoder = keras.Sequential(
            [
                keras.Input(shapes["fc7"][1:]),
                layers.Dense(quarter * quarter * 32, activation="relu"),
                layers.Reshape((quarter, quarter, 32)),
                layers.Conv2DTranspose(16, 3, 2, "same", activation="relu"),
                layers.Conv2DTranspose(3, 3, 2, "same"),
            ]
        )

    def value(self, batch: Batch) -> Tensor:
        drawn = self.decoder(batch.target["fc7"])
        images = ops.image.resize(batch.target_inputs, drawn.shape[1:3]) / 255
        return ops.mean(ops.square(drawn - images))


def run(task: Task) -> Tower:
    return task.fit("drcn", [Reconstruction(_WEIGHT, name="reconstruction")])

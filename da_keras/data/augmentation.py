"""Random changes to training images. Each image's are a function of the seed and its place in the whole stream."""

import dataclasses

import numpy as np
import tensorflow as tf
from PIL import Image

_LUMA = (0.299, 0.587, 0.114)
# The share of images that each change is made to. The others show the model what it will be given later.
_CHANCE = 0.5


def _rescaled(image: np.ndarray, scale: float, offsets: np.ndarray) -> np.ndarray:
    """The picture at `scale` in a frame of its old size. Its edge is repeated where it does not fill that frame."""
    side = len(image)
    new = max(round(scale * side), 1)
    image = np.asarray(Image.fromarray(image).resize((new, new), Image.Resampling.BILINEAR))
    for axis, offset in enumerate(offsets):
        image = image.take(np.arange(side) + round(offset * (new - side)), axis, mode="clip")
    return image


def _recoloured(image: np.ndarray, brightness: float, contrast: float, saturation: float) -> np.ndarray:
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * np.array(_LUMA))
    matrix = brightness * np.column_stack([mixing, np.full(3, (1 - contrast) * image.mean(dtype=np.float32))])
    return np.asarray(Image.fromarray(image).convert("RGB", tuple(matrix.ravel())))


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """What is done to square uint8 images.

    Attributes:
        crop: the side to which they are cropped at random.
        flip: whether they are mirrored at random.
        scales: the range of their sizes. Up to 1, every pixel stays in the frame.
        colour: the largest relative change in brightness, contrast and saturation. The hue stays.
    """

    crop: int
    flip: bool = False
    scales: tuple[float, float] = (1.0, 1.0)
    colour: float = 0.0

    def vary(self, images: np.ndarray, seed: int, domain: int, position: int) -> np.ndarray:
        """Changes the scale and colour of the images that start at `position` in the stream of `domain`."""
        if self.scales == (1, 1) and not self.colour:
            return images
        varied = images.copy()
        for i, image in enumerate(varied):
            rng = np.random.default_rng([seed, 2 + domain, position + i])
            if rng.random() < _CHANCE:
                image[:] = _rescaled(image, rng.uniform(*self.scales), rng.random(2))
            if rng.random() < _CHANCE:
                image[:] = _recoloured(image, *rng.uniform(1 - self.colour, 1 + self.colour, 3))
        return varied

    def frame(self, images: tf.Tensor, seed: int, domain: int, position: tf.Tensor) -> tf.Tensor:
        """Crops and mirrors them."""
        if images.shape[1] == self.crop and not self.flip:
            return images

        def one(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            image, place = pair
            key = tf.stack([tf.constant(4 * seed + 2 * domain, tf.int64), place])
            image = tf.image.stateless_random_crop(image, (self.crop, self.crop, 3), key)
            if self.flip:
                image = tf.image.stateless_random_flip_left_right(image, key + tf.constant([1, 0], tf.int64))
            return image

        places = position + tf.range(images.shape[0], dtype=tf.int64)
        cropped = tf.map_fn(one, (images, places), fn_output_signature=images.dtype)
        return tf.ensure_shape(cropped, (images.shape[0], self.crop, self.crop, 3))

"""A three-layer network for small pictures such as digits. It has no pretrained weights."""

from keras import KerasTensor, layers


def build(x: KerasTensor) -> KerasTensor:
    """Maps normalised images `[N, S, S, 3]` to features `[N, 64 * ceil(S / 8)^2]`."""
    for i, filters in enumerate((16, 32, 64), start=1):
        x = layers.Conv2D(filters, 5 if i == 1 else 3, 2, "same", use_bias=False, name=f"conv{i}")(x)
        x = layers.ReLU(name=f"relu{i}")(layers.BatchNormalization(momentum=0.9, synchronized=True, name=f"bn{i}")(x))
    return layers.Flatten()(x)

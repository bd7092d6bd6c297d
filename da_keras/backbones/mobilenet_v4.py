"""MobileNetV4-Conv-Small (Qin et al., 2024), with timm's layer names. Its checkpoints convert as MobileNetV2's do."""

from keras import KerasTensor, layers

# Each inverted bottleneck's kernels before and after its expansion (0 for none), and the expansion's factor.
_STAGES = {
    96: ((5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4)),
    128: ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)),
}
# The layers to summarise. A block's expansion says more than its narrow output.
LAYERS = tuple(
    f"blocks-{part}-conv-relu" for part in ("1-1", "2-2-pw_exp", "2-5-pw_exp", "3-0-pw_exp", "3-3-pw_exp", "4-0")
)


def _conv(
    x: KerasTensor, filters: int | None, size: int, stride: int, conv: str, norm: str, relu: bool = True
) -> KerasTensor:
    """Without `filters` it is depthwise."""
    # PyTorch pads evenly, which "same" does only at stride 1.
    x, padding = (x, "same") if stride == 1 else (layers.ZeroPadding2D(size // 2)(x), "valid")
    if filters:
        x = layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=conv)(x)
    else:
        x = layers.DepthwiseConv2D(size, stride, padding, use_bias=False, name=conv)(x)
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, synchronized=True, name=norm)(x)
    return layers.ReLU(name=f"{conv}-relu")(x) if relu else x


def _bottleneck(x: KerasTensor, filters: int, stride: int, shape: tuple[int, int, int], name: str) -> KerasTensor:
    def names(part: str) -> tuple[str, str]:
        return f"{name}-{part}-conv", f"{name}-{part}-bn"

    start, middle, expansion = shape
    y = _conv(x, None, start, 1, *names("dw_start"), relu=False) if start else x
    y = _conv(y, expansion * x.shape[-1], 1, 1, *names("pw_exp"))
    y = _conv(y, None, middle, stride, *names("dw_mid")) if middle else y
    y = _conv(y, filters, 1, 1, *names("pw_proj"), relu=False)
    return layers.Add(name=name)([x, y]) if stride == 1 else y


def build(x: KerasTensor) -> KerasTensor:
    """Maps normalised images `[N, S, S, 3]` to pooled features `[N, 1280]`."""
    x = _conv(x, 32, 3, 2, "conv_stem", "bn1")
    for stage, (wide, narrow) in enumerate(((32, 32), (96, 64))):
        x = _conv(x, wide, 3, 2, f"blocks-{stage}-0-conv", f"blocks-{stage}-0-bn1")
        x = _conv(x, narrow, 1, 1, f"blocks-{stage}-1-conv", f"blocks-{stage}-1-bn1")
    for stage, (filters, shapes) in enumerate(_STAGES.items(), start=2):
        for i, shape in enumerate(shapes):
            x = _bottleneck(x, filters, 1 if i else 2, shape, f"blocks-{stage}-{i}")
    x = layers.GlobalAveragePooling2D(keepdims=True)(_conv(x, 960, 1, 1, "blocks-4-0-conv", "blocks-4-0-bn1"))
    return layers.Flatten()(_conv(x, 1280, 1, 1, "conv_head", "norm_head"))

"""The table of backbones."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from da_keras.backbones import alexnet, mobilenet, mobilenet_v4, resnet, small_cnn, vgg, weights
from da_keras.backbones.text import TOKENIZER, TextTower
from da_keras.backbones.transformer import TANH_GELU, Transformer
from da_keras.backbones.weights import HubFile, LocalFile, WebFile

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
TRANSFORMER_RATE = 1e-5
_TRANSFORMER_LAYERS = 6


@dataclasses.dataclass(frozen=True)
class Preset:
    """A backbone.

    Attributes:
        build: maps normalised images `[N, S, S, 3]` to features `[N, D]`.
        convert: gives a layer's weights from a checkpoint's tensors.
        download: the pinned checkpoint, if there is one.
        licence: of that checkpoint, as its publisher states it.
        read: opens a checkpoint file.
        unused: parts of the names of tensors that a checkpoint may have besides those that `convert` takes.
        mean, std: what the checkpoint's training subtracted from RGB in 0..255, and divided by.
        layers: the names of the inner layers whose statistics follow the features in the trunk's output.
        image_size: the default side of the input.
        sizes: the other sides that it can take.
        own_fc7: whether the features are fc6 and the checkpoint has the fc7 that follows. Such a checkpoint
            fits the default `image_size` only.
        finetune_rate: the default learning rate of its pretrained layers under `--finetune`.
        transformer: whether its layers are named `embeddings`, `<block>-<part>`, and after the blocks anything else.
        text: the text tower that the checkpoint also holds, if any.
        int8: whether its pinned checkpoint is known to keep its accuracy with int8 products.
    """

    build: Callable[[keras.KerasTensor], keras.KerasTensor]
    convert: Callable[[keras.Layer, Mapping[str, np.ndarray]], list[np.ndarray]] | None = None
    download: HubFile | WebFile | LocalFile | None = None
    licence: str | None = None
    read: Callable[[Path], Mapping[str, np.ndarray]] = weights.read_safetensors
    unused: tuple[str, ...] = ()
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD
    layers: tuple[str, ...] = ()
    image_size: int = 224
    sizes: range = range(32, 1025)
    own_fc7: bool = False
    finetune_rate: float = 1e-4
    transformer: bool = False
    text: TextTower | None = None
    int8: bool = False


def _resnet(depths: tuple[int, ...], bottleneck: bool, download: HubFile, licence: str) -> Preset:
    build = functools.partial(resnet.build, depths=depths, bottleneck=bottleneck)
    stages = tuple(f"layer{stage}-{depth - 1}" for stage, depth in enumerate(depths, start=1))
    return Preset(build, resnet.convert, download, licence, unused=("fc.", "num_batches_tracked"), layers=stages)


def evenly_spaced(blocks: Sequence[Any]) -> list[Any]:
    """The blocks of a transformer whose outputs are read, up to the last: every second one of twelve."""
    ends = {(len(blocks) * i - 1) // _TRANSFORMER_LAYERS for i in range(1, _TRANSFORMER_LAYERS + 1)}
    return [blocks[i] for i in sorted(ends)]


def of_transformer(architecture: Transformer, download: HubFile | LocalFile | None = None, **fields: Any) -> Preset:
    """A preset that reads transformers' checkpoints, and takes any whole number of patches."""
    unused = ("mask_token", "pooler.", "classifier.", "text_model.", "logit_")
    sizes = range(2 * architecture.patch, 1025, architecture.patch)
    fields.setdefault("layers", tuple(evenly_spaced([f"{block}-add2" for block in range(architecture.depth)])))
    fields |= {"unused": unused, "sizes": sizes, "finetune_rate": TRANSFORMER_RATE, "transformer": True}
    return Preset(architecture, architecture.convert, download, **fields)


def _dinov2(width: int, download: HubFile) -> Preset:
    architecture = Transformer("dinov2", width, heads=width // 64, hidden=4 * width, patch=14)
    return of_transformer(architecture, download, licence="Apache-2.0")


_siglip2 = functools.partial(HubFile, "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")

PRESETS: dict[str, Preset] = {
    "siglip2_base": of_transformer(
        Transformer("siglip", activation=TANH_GELU),
        _siglip2("612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b"),
        licence="Apache-2.0",
        mean=(127.5, 127.5, 127.5),
        std=(127.5, 127.5, 127.5),
        text=TextTower(_siglip2("cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322", TOKENIZER)),
        int8=True,
    ),
    "dinov2_small": _dinov2(
        384,
        HubFile(
            "facebook/dinov2-small",
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        ),
    ),
    "dinov2_base": _dinov2(
        768,
        HubFile(
            "facebook/dinov2-base",
            "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
            "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        ),
    ),
    "resnet18": _resnet(
        (2, 2, 2, 2),
        False,
        HubFile(
            "timm/resnet18.a1_in1k",
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        ),
        "Apache-2.0",
    ),
    "resnet50": _resnet(
        (3, 4, 6, 3),
        True,
        HubFile(
            "timm/resnet50.tv_in1k",
            "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
            "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
        ),
        "BSD-3-Clause",
    ),
    "mobilenet_v2": Preset(
        mobilenet.build,
        mobilenet.convert,
        HubFile(
            "timm/mobilenetv2_100.ra_in1k",
            "5afa12513b048c79b9147a5d210e9bdc50035481",
            "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
        ),
        "Apache-2.0",
        unused=("classifier.", "num_batches_tracked"),
        layers=("blocks-1-1", "blocks-2-2", "blocks-4-2", "blocks-5-2"),
    ),
    "mobilenet_v4": Preset(
        mobilenet_v4.build,
        mobilenet.convert,
        HubFile(
            "timm/mobilenetv4_conv_small.e2400_r224_in1k",
            "331fb803779522b685cf942e15f914fb6741c1eb",
            "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
        ),
        "Apache-2.0",
        unused=("classifier.", "num_batches_tracked"),
        layers=mobilenet_v4.LAYERS,
    ),
    "vgg16": Preset(
        vgg.build,
        vgg.convert,
        HubFile(
            "timm/vgg16.tv_in1k",
            "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
            "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
        ),
        "BSD-3-Clause",
        unused=("pre_logits.fc2.", "head."),
        layers=("features-9", "features-16", "features-23", "features-30"),
        own_fc7=True,
    ),
    "alexnet": Preset(
        alexnet.build,
        alexnet.convert,
        WebFile(
            "https://huggingface.co/onnxmodelzoo/bvlcalexnet-12/resolve/main/bvlcalexnet-12.onnx",
            "6b0da9510f27f234ee96a85dc3809dd210150fdefad87f6850f9788513216945",
        ),
        "BSD-3-Clause",
        read=alexnet.read,
        unused=("fc7.", "fc8."),
        mean=(123.0, 117.0, 104.0),
        std=(1.0, 1.0, 1.0),
        layers=("pool1", "pool2", "conv3", "pool5"),
        sizes=range(51, 321),
        own_fc7=True,
    ),
    "small_cnn": Preset(small_cnn.build, layers=("relu1", "relu2", "relu3"), image_size=28, sizes=range(8, 257)),
}

"""Writes references.npz from timm and transformers. It needs the `torch` extra.

python -m tests.backbones.make_references
"""

from pathlib import Path

import numpy as np

REFERENCES = Path(__file__).with_name("references.npz")


def picture():
    """RGB in 0..255, `[1, 224, 224, 3]`, with structure at several scales."""
    y, x, c = np.mgrid[:224, :224, :3]
    return (127.5 + 70 * np.sin(x * y / 900 + c) + 55 * np.cos(x / (3 + c) - y / 17))[None].astype("float32")


def main():
    import timm
    import torch
    import transformers

    torch.set_grad_enabled(False)
    normalised = (picture() / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    x = torch.tensor(normalised, dtype=torch.float32).permute(0, 3, 1, 2)
    outputs = {}
    for name in ("resnet18.a1_in1k", "resnet50.tv_in1k", "vgg16.tv_in1k"):
        outputs[name.split(".")[0]] = timm.create_model(name, pretrained=True, num_classes=0).eval()(x).numpy()
    for size in ("small", "base"):
        tokens = transformers.AutoModel.from_pretrained(f"facebook/dinov2-{size}").eval()(x).last_hidden_state
        outputs[f"dinov2_{size}"] = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).numpy()
    np.savez_compressed(REFERENCES, **outputs)


if __name__ == "__main__":
    main()

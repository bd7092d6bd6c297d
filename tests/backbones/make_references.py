"""Writes references.npz and the tiny checkpoints beside it, from timm and transformers. It needs the `torch` extra.

python -m tests.backbones.make_references [name ...]
"""

import json
import sys
from pathlib import Path

import numpy as np

REFERENCES = Path(__file__).with_name("references.npz")
CHECKPOINTS = Path(__file__).with_name("checkpoints")

SIGLIP2 = "google/siglip2-base-patch16-224"
TIMM = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.tv_in1k",
    "vgg16": "vgg16.tv_in1k",
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
    "mobilenet_v4": "mobilenetv4_conv_small.e2400_r224_in1k",
}
TRANSFORMERS = {"dinov2_small": "facebook/dinov2-small", "dinov2_base": "facebook/dinov2-base", "siglip2_base": SIGLIP2}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The tiny checkpoints have positions for 24 pixels, and are also run on 32.
TINY = (0.3, 0.4, 0.5), (0.2, 0.25, 0.3)
TINY_SIDES = (24, 32)
NAMES = ("back pack", "mug", "mug " * 70 + "pack")


def picture(side=224):
    """RGB in 0..255, `[1, side, side, 3]`, with structure at several scales."""
    y, x, c = np.mgrid[:side, :side, :3]
    return (127.5 + 70 * np.sin(x * y / 900 + c) + 55 * np.cos(x / (3 + c) - y / 17))[None].astype("float32")


def _pixels(moments, side=224):
    import torch

    return torch.tensor((picture(side) / 255 - moments[0]) / moments[1], dtype=torch.float32).permute(0, 3, 1, 2)


def _features(model, x):
    if model.config.model_type == "siglip":
        return model.vision_model(x, interpolate_pos_encoding=True).pooler_output.numpy()
    if model.config.model_type == "vit":
        return model.vit(x, interpolate_pos_encoding=True).last_hidden_state[:, 0].numpy()
    tokens = model(x).last_hidden_state.numpy()
    return np.concatenate([tokens[:, 0], tokens[:, 1:].mean(axis=1)], axis=1)


def _names(model, tokenizer, names):
    from torch.nn.functional import normalize

    options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
    options["max_length"] = model.config.text_config.max_position_embeddings
    prompts = [f"this is a photo of {name}." for name in names], list(names)
    each = [normalize(model.text_model(tokenizer(texts, **options).input_ids).pooler_output) for texts in prompts]
    return normalize(sum(each)).numpy()


def _tiny_tokenizer(folder):
    import tokenizers
    import transformers

    words = ["<unk>", "</s>", "this", "is", "a", "photo", "of", ".", "back", "pack", "mug"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="</s>")


def _tiny():
    import torch
    import transformers as t

    shape = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 20}
    vision = {**shape, "patch_size": 4, "image_size": TINY_SIDES[0]}
    text = {**shape, "vocab_size": 11, "max_position_embeddings": 12, "bos_token_id": None, "eos_token_id": 1}
    models = {
        "dinov2": t.Dinov2Model(t.Dinov2Config(**vision, mlp_ratio=2)),
        "vit": t.ViTForImageClassification(t.ViTConfig(**vision)),
        "siglip": t.SiglipModel(t.SiglipConfig(text_config=text, vision_config=vision)),
    }
    torch.manual_seed(0)
    for name, model in models.items():
        for parameter in model.eval().parameters():  # Ones and zeros would hide a tensor in the wrong place.
            parameter.normal_(0, 0.5)
        model.save_pretrained(CHECKPOINTS / name)
        processor = {"image_mean": TINY[0], "image_std": TINY[1], "size": {"height": 24, "width": 24}}
        (CHECKPOINTS / name / "preprocessor_config.json").write_text(json.dumps(processor) + "\n")
        for side in TINY_SIDES:
            yield f"tiny_{name}_{side}", _features(model, _pixels(TINY, side))
    yield "tiny_names", _names(models["siglip"], _tiny_tokenizer(CHECKPOINTS / "siglip"), NAMES)


def _references(name):
    import transformers

    if name == "tiny":
        yield from _tiny()
    elif name in TIMM:
        import timm

        yield name, timm.create_model(TIMM[name], pretrained=True, num_classes=0).eval()(_pixels(IMAGENET)).numpy()
    else:
        model, siglip = transformers.AutoModel.from_pretrained(TRANSFORMERS[name]).eval(), TRANSFORMERS[name] == SIGLIP2
        yield name, _features(model, _pixels((0.5, 0.5) if siglip else IMAGENET))
        if siglip:
            yield f"{name}_names", _names(model, transformers.AutoTokenizer.from_pretrained(SIGLIP2), NAMES[:1])


def main():
    import torch

    torch.set_grad_enabled(False)
    outputs = dict(np.load(REFERENCES))
    for name in sys.argv[1:] or [*TIMM, *TRANSFORMERS, "tiny"]:
        outputs.update(_references(name))
    np.savez_compressed(REFERENCES, **outputs)


if __name__ == "__main__":
    main()

"""Presets from transformers checkpoints, on the Hugging Face Hub or in a folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from da_keras.backbones import HUB_PREFIX
from da_keras.backbones.presets import IMAGENET_MEAN, IMAGENET_STD, Preset, of_transformer
from da_keras.backbones.text import TOKENIZER, TextTower
from da_keras.backbones.transformer import ACTIVATIONS, TANH_GELU, Transformer
from da_keras.backbones.weights import CHECKPOINT, LocalFile, MissingFileError, hub_download
from da_keras.data.downloads import DownloadError
from da_keras.errors import UserError, brief
from da_keras.progress import log

_FAMILIES = {"dinov2": "dinov2", "siglip": "siglip", "siglip_vision_model": "siglip", "vit": "vit"}
# transformers leaves its defaults out of config.json.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "dinov2": {"patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-6},
    "siglip": {"patch_size": 16, "hidden_act": TANH_GELU, "layer_norm_eps": 1e-6},
    "vit": {"patch_size": 16, "hidden_act": "gelu", "layer_norm_eps": 1e-12},
}
_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
_REQUIRED = {"num_channels": 3, "qkv_bias": True, "use_swiglu_ffn": False, "vision_use_head": True}
# A SavedModel's constants and an ONNX file must each fit in 2 GiB.
_MOST_WEIGHTS = 500_000_000


class _Repository:
    """A folder, or one commit on the Hub: the cached one if there is one, so that later runs need no network."""

    def __init__(self, address: str) -> None:
        self._folder = Path(address).expanduser()
        self._is_local = self._folder.is_dir()
        self._name, _, revision = address.partition("@")
        self._revision = revision or None
        if not self._is_local:
            if address.startswith((".", "~")) or self._folder.is_absolute() or self._folder.exists():
                raise UserError("it is not a folder.")
            self._revision = self.needed("config.json").parent.name

    def optional(self, name: str) -> Path | None:
        if self._is_local:
            return self._folder / name if (self._folder / name).is_file() else None
        try:
            return hub_download(self._name, name, self._revision)
        except MissingFileError:
            return None
        except DownloadError as error:
            raise UserError(f"{error}.") from error

    def needed(self, name: str) -> Path:
        if path := self.optional(name):
            return path
        why = " Pickled and sharded weights are not read." if name == CHECKPOINT else ""
        raise UserError(f"it has no {name}.{why}")


def _tower(family: str, config: dict[str, Any]) -> dict[str, Any]:
    """One tower's settings with their defaults."""
    settings = {**_BASE, **_DEFAULTS[family], **config}
    for name, value in _REQUIRED.items():
        if settings.get(name, value) != value:
            raise UserError(f"{name}={settings[name]} is not supported.")
    if settings["hidden_act"] not in ACTIVATIONS:
        raise UserError(f"hidden_act={settings['hidden_act']} is not supported.")
    return settings


def _architecture(family: str, config: dict[str, Any]) -> Transformer:
    s = _tower(family, config)
    width, depth, heads, patch = (
        int(s[name]) for name in ("hidden_size", "num_hidden_layers", "num_attention_heads", "patch_size")
    )
    hidden = int(width * s.get("mlp_ratio", 4) if family == "dinov2" else s["intermediate_size"])
    if min(width, depth, heads, hidden, patch) < 1 or width % heads or patch > 512:
        raise ValueError("its sizes do not make a transformer")
    if (count := depth * width * (4 * width + 2 * hidden)) > _MOST_WEIGHTS:
        raise UserError(f"it has {count / 1e6:.0f} million weights, and an export holds {_MOST_WEIGHTS / 1e6:.0f}.")
    return Transformer(family, width, depth, heads, hidden, patch, s["hidden_act"], float(s["layer_norm_eps"]))


def _preprocessing(architecture: Transformer, config: dict[str, Any], processor: dict[str, Any]) -> dict[str, Any]:
    """The preset's `mean`, `std` and `image_size`. What the processor leaves out is its family's default."""
    dinov2 = architecture.family == "dinov2"
    usual = np.array((IMAGENET_MEAN, IMAGENET_STD)) / 255 if dinov2 else (0.5, 0.5)
    moments = processor.get("image_mean", usual[0]), processor.get("image_std", usual[1])
    scale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    mean, std = (
        tuple((np.broadcast_to(value, 3) / scale).round(6).tolist())
        for value in (moments if processor.get("do_normalize", True) else (0, 1))
    )
    if not (np.isfinite(mean + std).all() and min(std) > 0):
        raise ValueError("image_std must be positive")
    size = (processor.get("do_center_crop") and processor.get("crop_size")) or processor.get("size")
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    size = int(size or (224 if dinov2 else config.get("image_size", 224)))
    return {"mean": mean, "std": std, "image_size": size - size % architecture.patch}


def _text(repository: _Repository, config: dict[str, Any]) -> TextTower | None:
    if not (tokenizer := repository.optional(TOKENIZER)):
        log.warning("Class names are not used, since the backbone has no %s.", TOKENIZER)
        return None
    s = _tower("siglip", config)
    shape = (s[name] for name in ("num_hidden_layers", "num_attention_heads", "hidden_act", "layer_norm_eps"))
    return TextTower(LocalFile(tokenizer), *shape, pad_id=s.get("pad_token_id", 1))  # type: ignore[misc]


def _read(address: str, pretrained: bool) -> Preset:
    repository = _Repository(address)
    whole = json.loads(repository.needed("config.json").read_bytes())
    if not (family := _FAMILIES.get(kind := whole.get("model_type"))):
        raise UserError(f"its model_type is {kind!r}. Only dinov2, siglip and vit are supported.")
    config = whole.get("vision_config", {}) if kind == "siglip" else whole
    architecture = _architecture(family, config)
    processor = repository.optional("preprocessor_config.json")
    fields = _preprocessing(architecture, config, json.loads(processor.read_bytes()) if processor else {})
    text = _text(repository, whole.get("text_config", {})) if kind == "siglip" else None
    checkpoint = LocalFile(repository.needed(CHECKPOINT)) if pretrained else None
    return of_transformer(architecture, checkpoint, text=text, **fields)


def preset(address: str, pretrained: bool = True) -> Preset:
    """Reads a folder or `<repository>[@<revision>]`. Without `pretrained`, its weights are not fetched."""
    try:
        return _read(address, pretrained)
    except UserError as error:
        raise UserError(f"--backbone={HUB_PREFIX}{address}: {error}") from error
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise UserError(f"--backbone={HUB_PREFIX}{address}: its configuration is damaged ({brief(error)}).") from error

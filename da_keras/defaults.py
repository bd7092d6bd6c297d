"""Fills in the settings whose defaults depend on others. The same rules serve every data set."""

import dataclasses
from typing import Any

from da_keras.backbones.backbone import Backbone
from da_keras.backbones.presets import PRESETS
from da_keras.config import NO_WEIGHTS, Config, check_choice
from da_keras.errors import UserError
from da_keras.methods import METHODS
from da_keras.training import devices

# Large data sets get enough steps for this many passes over the larger domain.
_PASSES = 5


def _fill(config: Config, **defaults: Any) -> Config:
    return dataclasses.replace(config, **{k: v for k, v in defaults.items() if getattr(config, k) is None})


def _check_backbone(config: Config, backbone: Backbone) -> None:
    preset = backbone.preset
    if backbone.pretrained and not preset.convert:
        raise UserError(f"--backbone={config.backbone} has no pretrained weights, so it takes no --weights.")
    if backbone.has_pretrained_fc7 and backbone.size != preset.image_size:
        raise UserError(f"Pretrained {config.backbone} needs --image_size={preset.image_size}.")
    if backbone.size not in (sizes := preset.sizes):
        step = f" in steps of {sizes.step}" if sizes.step > 1 else ""
        raise UserError(f"--image_size of {config.backbone} must be from {sizes[0]} to {sizes[-1]}{step}.")


def resolve(config: Config) -> Config:
    """Checks the settings against each other, and fills in all but `steps`, which depends on the data."""
    check_choice("method", config.method, METHODS)
    check_choice("backbone", config.backbone, PRESETS)
    backbone, needs = Backbone(config), METHODS[config.method].finetune
    _check_backbone(config, backbone)
    config = _fill(config, finetune=not backbone.pretrained and needs is not False, image_size=backbone.size)
    if needs is not None and config.finetune != needs:
        raise UserError(f"--method={config.method} " + ("needs --finetune." if needs else "cannot --finetune."))
    if not backbone.pretrained:
        config = dataclasses.replace(config, weights=NO_WEIGHTS)

    replicas = devices.discover().replicas
    if config.finetune and backbone.pretrained:
        config = _fill(config, batch_size=32, learning_rate=backbone.preset.finetune_rate)
    elif config.finetune and backbone.preset.own_fc7:
        config = _fill(config, batch_size=64, learning_rate=3e-4)  # Without BatchNorm, a higher rate kills units.
    elif config.finetune or backbone.preset.own_fc7:
        config = _fill(config, batch_size=64, learning_rate=1e-3)
    else:
        config = _fill(config, batch_size=128, learning_rate=3e-3)
    if config.batch_size and config.batch_size % replicas:
        raise UserError(f"--batch_size={config.batch_size} must be a multiple of the {replicas} devices.")
    if config.precision == "auto" or not config.finetune:
        fast = config.finetune and config.backbone != "small_cnn"
        config = dataclasses.replace(config, precision=devices.fastest_precision() if fast else "float32")
    if config.xla and replicas > 1:
        raise UserError("--xla works on one device only, since the losses gather the batch across devices.")
    return _fill(config, xla=devices.has_gpu() and replicas == 1)


def with_steps(config: Config, images: int) -> Config:
    """Fills in `steps` for a resolved `config` whose larger domain has this many images."""
    assert config.batch_size is not None
    backbone = Backbone(config)
    least = 150 if backbone.has_pretrained_fc7 and not config.finetune else 500 if backbone.pretrained else 1000
    return _fill(config, steps=max(least, _PASSES * images // config.batch_size))


def frozen_counterpart(config: Config, images: int) -> Config:
    """The settings of the frozen baseline of a run that fine-tunes pretrained weights."""
    frozen = dataclasses.replace(
        config, method="source_only", finetune=False, steps=None, batch_size=None, learning_rate=None
    )
    return with_steps(resolve(dataclasses.replace(frozen, new_layer_multiplier=Config.new_layer_multiplier)), images)

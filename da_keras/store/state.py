"""`state/`: all that is learnt without a label of the target, from which each round of labels starts."""

import dataclasses
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from da_keras import pipeline
from da_keras.adaptation import Posterior
from da_keras.classifier.model import load_classifier
from da_keras.data.problem import Problem
from da_keras.errors import UserError, brief
from da_keras.fitted import Base, Parent
from da_keras.store import arrays, observed
from da_keras.store.directory import RunDirectory
from da_keras.training.tower import Tower


def save(run: RunDirectory, base: Base, others: Mapping[str, Any]) -> None:
    """`others` has `content`, the id of the images. A fine-tuned trunk is stored only once, in `model.keras`."""
    losses = {stage: {name: steps.tolist() for name, steps in terms.items()} for stage, terms in base.histories.items()}
    about = {"adapted": base.tower.adapted, "baseline_name": base.baseline_name, "losses": losses}
    arrays.save(run.state, {**observed.to_values(base.seen), **about, **others, "baseline": base.baseline})
    base.posterior.save(run.posterior)
    base.tower.head.save(run.head)


def holds(run: RunDirectory, content: str, finetuned: bool) -> bool:
    """Whether the run has been trained on these images."""
    has_trunk = not finetuned or run.model.exists() or run.trunk.exists()
    return run.state.exists() and has_trunk and arrays.load(run.state)["content"] == content


def _network(path: Path) -> keras.Model:
    return keras.saving.load_model(path, compile=False)


def _tower(run: RunDirectory, finetuned: bool, adapted: bool) -> Tower:
    """What the folder lacks is taken from the run's model."""
    parts = {name: _network(path) for name, path in (("trunk", run.trunk), ("head", run.head)) if path.exists()}
    if "head" not in parts or (finetuned and "trunk" not in parts):
        network = load_classifier(run.model).network
        parts = {layer.name: layer for layer in network.layers if isinstance(layer, keras.Model)} | parts
    return Tower(parts["head"], parts["trunk"] if finetuned else None, adapted)


def load(run: RunDirectory, problem: Problem, setup: pipeline.Setup, parent: Parent | None) -> Base:
    """A state without a posterior gets one, from the images. Nothing is trained."""
    try:
        values = arrays.load(run.state, mapped=run.posterior.exists())
        tower = _tower(run, setup.recipe.finetune, values["adapted"])
        posterior = Posterior.load(run.posterior) if run.posterior.exists() else None
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{run.state} is damaged ({brief(error)}). Delete it and repeat the train command.") from error
    stages = values.get("losses", {}).items()
    losses = {stage: {name: np.array(steps) for name, steps in terms.items()} for stage, terms in stages}
    if posterior is None:
        base = pipeline.recall(problem, setup, tower, values["baseline"], values["baseline_name"], parent)
        return dataclasses.replace(base, histories=losses)
    return Base(tower, observed.from_values(values), posterior, values["baseline"], values["baseline_name"], losses)

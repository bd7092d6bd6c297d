"""Turns target images that were added to a source into labels of the target."""

import dataclasses
from collections.abc import Collection

import numpy as np

from da_keras.data.problem import Domain, Problem
from da_keras.fitting.sight import Sight
from da_keras.selection import strays


def find(sight: Sight) -> list[str]:
    """The digests of source images that are in the target, or that a pretrained trunk sees as the target's."""
    source, in_target = sight.problem.source, {image.digest for image in sight.problem.target.images}
    stray = np.array([image.digest in in_target for image in source.images], bool)
    if 2 * stray.sum() >= len(in_target):  # The source then covers the target, and there is no shift to protect.
        return []
    if sight.reader.backbone.pretrained and len(sight.problem.sources) == 1:
        stray[~stray] = strays.find(sight.frozen.source[~stray], sight.frozen.target)
    stray &= np.isin(source.labels, source.labels[~stray])  # A class that has no other images keeps these.
    digests = np.array([image.digest for image in source.images], str)
    return np.setdiff1d(digests[stray], digests[~stray]).tolist()


def moved(problem: Problem, digests: Collection[str]) -> Problem:
    """Those that no target holds join the last one, after its own rows."""
    if not digests:
        return problem
    source, digests = problem.source, set(digests)
    found = {i.digest: (i, label) for i, label in zip(source.images, source.labels, strict=True) if i.digest in digests}
    sources, targets = [], []
    for domain in problem.sources:
        rows = [row for row, image in enumerate(domain.images) if image.digest not in digests]
        sources.append(Domain(domain.name, [domain.images[row] for row in rows], domain.labels[rows]))
    for domain in problem.targets:
        pairs = [found.pop(i.digest, (i, label))[1] for i, label in zip(domain.images, domain.labels, strict=True)]
        targets.append(dataclasses.replace(domain, labels=np.array(pairs, np.int32)))
    last = targets.pop()
    labels = np.array([*last.labels, *(label for _, label in found.values())], np.int32)
    targets.append(Domain(last.name, [*last.images, *(image for image, _ in found.values())], labels))
    return Problem(sources, targets, problem.classes)

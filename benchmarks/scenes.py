"""The scenes in folders of distinct images, and in bursts that are made from eight images of each.

python -m benchmarks.scenes data/solar_cells/* data/aerial/rsscn7
"""

import io
import sys
from collections.abc import Sequence

import numpy as np
from PIL import Image

from da_keras.commands import cli
from da_keras.commands.config import Config
from da_keras.data.entry import Entry
from da_keras.data.sampling import sample

SCENES, COPIES = 8, 4


def shot(entry: Entry, rng: np.random.Generator, shake: float) -> Entry:
    """With up to `shake` cropped off each side and twice that change of exposure, with noise and through JPEG."""
    image = Image.fromarray(entry.pixels())
    box = np.tile(image.size, 2) * np.abs((0, 0, 1, 1) - rng.uniform(0, shake, 4))
    pixels = np.asarray(image.resize(image.size, box=tuple(box))) * (1 + 2 * rng.uniform(-shake, shake))
    noisy = (pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
    Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(80, 96)))
    return Entry.of_pixels(entry.name, Image.open(file))


def main(folders: list[str]) -> None:
    cli.start_tensorflow()
    from da_keras.commands.plan import Plan
    from da_keras.commands.suite.tables import markdown
    from da_keras.data import reading, scenes

    reader, table = Plan.of(config := Config()).reader, []

    def group(images: Sequence[Entry]) -> np.ndarray:
        features = reader.rows(images, "images")
        return scenes.group(features, reader.backbone.widths, images, lambda copies: reader.rows(copies, "copies"))

    for folder in folders:
        images, rng = reading.read_source(folder, config.places)[0].unlabelled, np.random.default_rng(0)
        chosen = sample(len(images), SCENES)
        bursts = [shot(images[row], rng, 0.03) for row in chosen for _ in range(COPIES)]
        frozen = [shot(images[chosen[0]], rng, 0) for _ in range(COPIES)]
        others = [image for row, image in enumerate(images) if row not in chosen]
        distinct = group(images)
        found = distinct, group(bursts), group(bursts + others)[: len(bursts)], group(frozen)
        table.append(
            [folder, str(len(images)), *(str(len(set(each))) for each in found), str(np.bincount(distinct).max())]
        )
    header = ["Images", "Scenes", f"{SCENES} bursts", "The bursts among the others", "A frozen camera", "Largest scene"]
    print(markdown(["Folder", *header], table))


if __name__ == "__main__":
    main(sys.argv[1:])

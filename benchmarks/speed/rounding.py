"""What a quicker engine's rounding costs: its features beside float32's, and a linear classifier on each.

python -m benchmarks.speed.rounding --source=catalogue/ --target=store/ --engine=int8
"""

import numpy as np
from absl import flags

from da_keras.commands import cli


def main() -> None:
    values = flags.FLAGS
    cli.require_paths(source=values.source, target=values.target)
    cli.start_tensorflow()
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    from da_keras.backbones.backbone import Backbone
    from da_keras.data import reading
    from da_keras.data.places import Places
    from da_keras.features import extraction, reader

    backbone = Backbone(values.backbone)
    source, target = (reading.read_source(spec, Places())[0].entries for spec in (values.source, values.target))

    def read(engine: str) -> tuple[np.ndarray, np.ndarray]:
        """The target's features and predicted labels."""
        cache = extraction.feature_cache(backbone, engine)
        rows = reader.feature_rows([*source, *target], cache, lambda: extraction.extractor(backbone, engine), "images")
        xs, xt = np.split(rows, [len(source)])
        return xt, LogisticRegression(max_iter=1000).fit(xs, [entry.label for entry in source]).predict(xt)

    (exact, before), (rounded, after) = read(extraction.choose_engine(backbone, exact=True)), read(values.engine)
    cosines, truth = (normalize(exact) * normalize(rounded)).sum(axis=1), [entry.label for entry in target]
    print(f"| Images | Mean cosine | Least | Same label, % | Accuracy in float32 | in {values.engine} |")
    print("| ---: | ---: | ---: | ---: | ---: | ---: |")
    shares = " | ".join(f"{100 * same.mean():.1f}" for same in (before == after, before == truth, after == truth))
    print(f"| {len(target)} | {cosines.mean():.4f} | {cosines.min():.4f} | {shares} |")


if __name__ == "__main__":
    flags.DEFINE_string("source", "", "Images in class folders.")
    flags.DEFINE_string("target", "", "Other images in class folders.")
    flags.DEFINE_string("backbone", "siglip2_base", "A pretrained backbone.")
    flags.DEFINE_enum(
        "engine", "int8", ["int8", "bfloat16", "mixed_bfloat16", "mixed_float16"], "int8 is for transformers."
    )
    cli.run(main)

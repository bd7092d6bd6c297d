"""How far each of a run's exports is from the Keras model in other runtimes than verified it, on the same pixels.

python -m benchmarks.exports --run_dir=runs/camera --images=camera/
"""

import numpy as np
from absl import flags

from benchmarks.exports import other_runtimes
from da_keras.commands import cli

_RUNTIMES = {"onnx": ("openvino", "opencv", "web"), "onnx_fixed": ("opencv",), "tflite": ("mediapipe",)}


def main() -> None:
    values = flags.FLAGS
    cli.require_paths(run_dir=values.run_dir, images=values.images)
    cli.start_tensorflow()
    from da_keras.classifier.model import load_classifier
    from da_keras.data import reading, rows
    from da_keras.data.decode import decode
    from da_keras.data.places import Places
    from da_keras.export.folder import published
    from da_keras.store.directory import RunDirectory

    run, entries = RunDirectory(values.run_dir), reading.find(values.images, Places())[0]
    classifier = load_classifier(run.exported_model)
    images = [decode(entries[i].path) for i in np.linspace(0, len(entries) - 1, values.count, dtype=int)]
    resized = [np.rint(rows.resize(image, classifier.side)).astype(np.uint8) for image in images]
    whole, small = (classifier.predict(each).probabilities.ravel() for each in (images, resized))
    cases = {
        "onnx": ([image[None] for image in images], whole),
        "onnx_fixed": ([image[None].transpose(0, 3, 1, 2).astype(np.float32, order="C") for image in resized], small),
        "tflite": ([image[None] for image in resized], small),
    }
    print("| Export | MB | Runtime | Largest difference from Keras |\n| --- | ---: | --- | ---: |")
    for name, export in published(run.exported_model, run.export).items():
        row = f"| `{export['path']}` | {export['bytes'] / 1e6:.0f} |"
        print(row, f"its own | {export['parity'].get('max_difference', np.nan):.0e} |")
        for runtime in _RUNTIMES.get(name, ()):
            if not (result := other_runtimes.lacking(runtime)):
                batches, expected = cases[name]
                found = other_runtimes.outputs(runtime, run.export / export["path"], batches, classifier.class_names)
                result = f"{np.abs(found[0] - expected).max():.0e}"
            print(row, f"{runtime} | {result} |", flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("run_dir", "", "A finished run.")
    flags.DEFINE_string("images", "", "A folder of images.")
    flags.DEFINE_integer("count", 4, "How many of them to compare on.", lower_bound=1)
    cli.run(main)

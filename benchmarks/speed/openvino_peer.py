"""Files to features in OpenVINO, from transformers' model, set for throughput as its manual advises."""

from pathlib import Path

import numpy as np
import openvino

from benchmarks.speed.timing import answer, load, timed_features


def _pixels(path: str) -> np.ndarray:
    return np.ascontiguousarray(load(path).transpose(2, 0, 1)[None], np.float32) / 127.5 - 1


def prepare(backbone: str, paths: list[str], folder: str) -> dict[str, float]:
    """Writes the three forms of the model. `paths` calibrate the static one, which comes last."""
    import nncf
    import torch

    from benchmarks.speed import peer

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.trunk = peer.trunk(backbone, tuned=False)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.trunk(x).pooler_output.flatten(1)

    example = torch.from_numpy(_pixels(paths[0]))
    with torch.no_grad():
        model = openvino.convert_model(Pooled().eval(), example_input=example, input=list(example.shape))
    openvino.save_model(model, Path(folder, "plain.xml"), compress_to_fp16=False)
    openvino.save_model(nncf.compress_weights(model.clone()), Path(folder, "weights.xml"))
    kind = None if backbone == "resnet50" else nncf.ModelType.TRANSFORMER
    static = nncf.quantize(model, nncf.Dataset(paths, _pixels), model_type=kind, subset_size=len(paths))
    openvino.save_model(static, Path(folder, "static.xml"))
    return {}


def features(model: str, paths: list[str], out: str) -> dict[str, float]:
    queue = openvino.AsyncInferQueue(openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))

    def extract(some: list[str]) -> list[np.ndarray]:
        found: dict[int, np.ndarray] = {}
        queue.set_callback(lambda request, i: found.update({i: request.get_output_tensor().data[0].copy()}))
        for i, path in enumerate(some):
            queue.start_async(_pixels(path), i)
        queue.wait_all()
        return [found[i] for i in range(len(some))]

    return timed_features(extract, paths, out)


if __name__ == "__main__":
    answer(prepare, features)

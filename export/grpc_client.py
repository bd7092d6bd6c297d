"""Prints each JPEG's or PNG's label, confidence, known score and any review flag, by gRPC.

It needs tensorflow-serving-api.
"""

import argparse
import sys
from pathlib import Path

import grpc
from tensorflow.core.framework import types_pb2
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


def classify(channel: grpc.Channel, model: str, path: Path) -> tuple[str | float, ...]:
    request = predict_pb2.PredictRequest()
    request.model_spec.name = model
    request.model_spec.signature_name = "serving_default"
    tensor = request.inputs["image_bytes"]
    tensor.dtype = types_pb2.DT_STRING
    tensor.tensor_shape.dim.add(size=1)
    tensor.string_val.append(path.read_bytes())
    outputs = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=60).outputs
    known = outputs["known"].float_val[0] if "known" in outputs else 1.0
    review = [int(outputs["review"].float_val[0])] if "review" in outputs else []
    return outputs["label"].string_val[0].decode(), outputs["confidence"].float_val[0], known, *review


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--address", default="127.0.0.1:8500")
    parser.add_argument("--model", default="classifier")
    arguments = parser.parse_args()
    with grpc.insecure_channel(arguments.address) as server:
        for image in arguments.images:
            try:
                print(image, *classify(server, arguments.model, image), sep="\t")
            except (grpc.RpcError, OSError) as error:
                sys.exit(f"{image}: {error}")

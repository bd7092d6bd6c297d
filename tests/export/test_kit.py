"""The kit's clients against stand-in servers that speak TF Serving's protocols and run the real export."""

import base64
import contextlib
import json
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
import yaml
from google.protobuf import text_format
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

from da_keras.data.decode import decode
from tests import helpers, pictures

KIT = helpers.ROOT / "export"


@pytest.fixture(scope="module")
def check(exported):
    images = sorted(exported.images.glob("*"))
    expected = exported.classifier.predict(images)

    def run(script, *arguments):
        output = subprocess.run([sys.executable, KIT / script, *arguments, *images], capture_output=True, text=True)
        printed = [line.split("\t") for line in output.stdout.splitlines()]
        assert [line[1] for line in printed] == expected.labels, output.stderr
        found = np.array([line[2:] for line in printed], float).T
        np.testing.assert_allclose(found, [expected.confidence, expected.known, expected.review], atol=1e-3)

    return run


@pytest.fixture(scope="module")
def served(exported):
    return tf.saved_model.load(str(exported.folder / "saved_model/1"))


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_the_examples(check, exported, kind):
    check(f"{kind}_example.py", exported.folder / f"model.{kind}")


def test_the_examples_read_trainings_picture_or_refuse(tmp_path):
    load, read = runpy.run_path(str(KIT / "picture.py"))["load"], set()
    ranges = {"uint16": (0, 4080), "int32": (0, 255), "int16": (-32768, 32767), "float32": (0, 1)}
    files = {name: data for name, (data, _, _) in pictures.VARIANTS.items()}
    files["float grey"] = pictures.save((pictures.GREY / 255).astype("f4"), "TIFF")
    for name, data in files.items():
        (tmp_path / "file").write_bytes(data)
        with contextlib.suppress(OSError, ValueError):
            found = load(tmp_path / "file", {"side": 16, "pixel_ranges": ranges})
            np.testing.assert_allclose(found, decode(data, ranges=ranges), atol=1, err_msg=name)
            read.add(name)
    assert read >= {"float grey", "jpeg with stale xmp", "jpeg linear", "png 12 bits in 16", "png white object"}


def test_rest_client(check, served):
    def respond(handler):
        instances = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))["instances"]
        inputs = {name: tf.constant([base64.b64decode(row[name]["b64"]) for row in instances]) for name in instances[0]}
        outputs = served.signatures["serving_default"](**inputs)
        scores = {name: float(outputs[name][0]) for name in ("confidence", "known", "review")}
        rows = [{"label": outputs["label"][0].numpy().decode(), **scores}]
        helpers.reply(handler, json.dumps({"predictions": rows}).encode())

    with helpers.serve(respond) as url:
        check("rest_client.py", f"--url={url}/v1/models/classifier:predict")


def test_grpc_client_and_the_model_configuration(check, served):
    config = text_format.Parse((KIT / "models.config").read_text(), model_server_config_pb2.ModelServerConfig())
    (model,) = config.model_config_list.config
    service = yaml.safe_load((KIT / "compose.yaml").read_text())["services"]["serving"]
    assert service["volumes"][0]["target"] == model.base_path
    assert re.fullmatch(r"tensorflow/serving:\$\{SERVING_VERSION:-[\d.]+\}", service["image"])
    # A batch of several clients' requests would fail as one.
    assert not any("batching" in flag for flag in service["command"])

    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == model.name
            inputs = {name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()}
            outputs = served.signatures[request.model_spec.signature_name](**inputs)
            response = predict_pb2.PredictResponse(outputs={"label": tf.make_tensor_proto(outputs["label"].numpy())})
            for name in ("confidence", "known", "review"):
                response.outputs[name].float_val.extend(outputs[name].numpy())
            return response

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        check("grpc_client.py", f"--address=127.0.0.1:{port}")
    finally:
        server.stop(0)

"""The kit's clients against stand-in servers that speak TF Serving's protocols and run the real export."""

import base64
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

from da_keras import files
from tests import helpers

KIT = helpers.ROOT / "export"


@pytest.fixture
def check(finished_run, domains):
    def run(script, *arguments):
        rows = list(files.read_csv(finished_run / "predictions.csv"))[::5]
        images = [domains[1] / row["path"] for row in rows]
        output = subprocess.run([sys.executable, KIT / script, *arguments, *images], capture_output=True, text=True)
        assert [line.split("\t")[1] for line in output.stdout.splitlines()] == [row["label"] for row in rows], (
            output.stderr
        )

    return run


@pytest.fixture(scope="module")
def served(finished_run):
    return tf.saved_model.load(str(finished_run / "export/saved_model/1"))


def test_onnx_example(check, finished_run):
    check("onnx_example.py", finished_run / "export/model.onnx")


def test_rest_client(check, served):
    def respond(handler):
        instances = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))["instances"]
        inputs = {name: tf.constant([base64.b64decode(row[name]["b64"]) for row in instances]) for name in instances[0]}
        outputs = served.signatures["serving_default"](**inputs)
        pairs = zip(outputs["label"].numpy(), outputs["confidence"].numpy(), strict=True)
        rows = [{"label": label.decode(), "confidence": float(confidence)} for label, confidence in pairs]
        helpers.reply(handler, json.dumps({"predictions": rows}).encode())

    with helpers.serve(respond) as url:
        check("rest_client.py", f"--url={url}/v1/models/classifier:predict")


def test_grpc_client_and_the_model_configuration(check, served):
    config = text_format.Parse((KIT / "models.config").read_text(), model_server_config_pb2.ModelServerPlaces())
    (model,) = config.model_config_list.config
    assert f"target: {model.base_path}" in (KIT / "compose.yaml").read_text()

    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == model.name
            inputs = {name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()}
            outputs = served.signatures[request.model_spec.signature_name](**inputs)
            response = predict_pb2.PredictResponse(outputs={"label": tf.make_tensor_proto(outputs["label"].numpy())})
            response.outputs["confidence"].float_val.extend(outputs["confidence"].numpy())
            return response

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        check("grpc_client.py", f"--address=127.0.0.1:{port}")
    finally:
        server.stop(0)

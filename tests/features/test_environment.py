import os
import subprocess
import sys

import pytest

from da_keras.features import environment


@pytest.mark.parametrize(("has", "off"), [({"AVX2"}, True), ({"AVX2", "AVX512F"}, False), ({"NEON"}, False)])
def test_onednn_is_off_with_avx2_alone(has, off, monkeypatch):
    monkeypatch.setattr(environment, "cpu_has", has.__contains__)
    assert (environment.for_tensorflow().get("TF_ENABLE_ONEDNN_OPTS") == "0") == off


def test_the_processor_is_one_that_numpy_knows():
    assert environment.cpu_has("SSE2") != environment.cpu_has("NEON")


def test_onnxruntime_is_imported_without_telemetry_and_the_variable_is_gone_after(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; seen = os.environ.get('ORT_DISABLE_TELEMETRY')")
    code = "import os; from da_keras.features.environment import import_onnxruntime as load\n"
    code += "print(load().seen, 'ORT_DISABLE_TELEMETRY' in os.environ)"
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=variables).split() == [
        b"1",
        b"False",
    ]

"""Our time and memory, beside PyTorch's, OpenVINO's and onnxruntime's."""

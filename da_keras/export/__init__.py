"""SavedModel, ONNX and LiteRT exports, and their verification."""

"""SavedModel and ONNX exports, and their verification."""

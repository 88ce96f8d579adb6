"""Text encoders on ONNX Runtime, without PyTorch."""

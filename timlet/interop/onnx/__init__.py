"""ONNX in and out. These modules need the `onnx` package, so they are imported only when used."""

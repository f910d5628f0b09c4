"""From a model or an ONNX file to plain layers, in a `Trace`."""

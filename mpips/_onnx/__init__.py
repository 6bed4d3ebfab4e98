"""A saved model as an ONNX graph, from raw columns to its prediction."""

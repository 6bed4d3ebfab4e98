"""Scoring an exported graph with ONNX Runtime."""

import numpy as np
import onnxruntime


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def scores(graph, columns):
    """Return the outputs for ``columns``, which has a list of cells as text for each name."""
    inputs = {
        it.name: np.array(columns[it.name], object)
        if it.type == "tensor(string)"
        else np.array([cell.strip() or "nan" for cell in columns[it.name]], float)
        for it in graph.get_inputs()
    }
    return graph.run(None, inputs)

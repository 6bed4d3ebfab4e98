"""PyTorch on mpips: embeddings on the servers, data parallelism and pipelines.

Importing this package imports PyTorch, and does not start MPI.
"""

from mpips.torch._data_parallel import DataParallel
from mpips.torch._embedding import Embedding, EmbeddingBag
from mpips.torch._pipeline import Pipeline
from mpips.torch._saved import load_state_dict
from mpips.torch._strategies import AllReduce, Averaging, ParameterServer

__all__ = [
    "AllReduce",
    "Averaging",
    "DataParallel",
    "Embedding",
    "EmbeddingBag",
    "ParameterServer",
    "Pipeline",
    "load_state_dict",
]

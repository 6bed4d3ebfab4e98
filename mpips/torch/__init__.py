"""PyTorch on mpips: embeddings on the servers, data parallelism and pipelines.

Importing this package imports PyTorch, and does not start MPI.
"""

from mpips.torch._saved import load_state_dict
from mpips.torch.embedding._modules import Embedding, EmbeddingBag
from mpips.torch.parallel._data_parallel import DataParallel
from mpips.torch.parallel._strategies import AllReduce, Averaging, ParameterServer
from mpips.torch.pipeline._pipeline import Pipeline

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

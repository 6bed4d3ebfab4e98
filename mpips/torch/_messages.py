"""Tensors, and Python values that hold tensors, between workers."""

import io
import pickle
from collections import deque
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mpips._transport.group_calls import broadcast_array, duplicate, wait_for
from mpips._transport.limits import chunks
from mpips._waiting import wait_until

_OUTLINE_TAG, _TENSOR_TAG = 0, 1
GOODBYE = None


def broadcast_tensor(comm: Any, tensor: torch.Tensor, root: int) -> None:
    """Overwrite ``tensor`` with the root's. Collective."""
    work = tensor.detach().contiguous()
    for piece in _pieces(work):
        broadcast_array(comm, piece, root)
    tensor.detach().copy_(work)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Return the tensors within tuples, lists and dicts."""
    found: list[Any] = []
    torch.fx.node.map_aggregate(value, found.append)
    return list(filter(torch.is_tensor, found))


def raw_bytes(contiguous: torch.Tensor) -> NDArray[np.uint8]:
    return contiguous.as_strided([contiguous.numel()], [1]).view(torch.uint8).numpy()


def _pieces(contiguous: torch.Tensor) -> list[NDArray[np.uint8]]:
    return [chunk for _, chunk in chunks(raw_bytes(contiguous))]


class _Outliner(pickle.Pickler):
    """Pickles a value without its tensors, which it lists."""

    tensors: list[torch.Tensor]

    def persistent_id(self, value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return None
        self.tensors.append(value)
        return tuple(value.shape), value.dtype, value.requires_grad


class _Allocator(pickle.Unpickler):
    """Rebuilds an outline around empty tensors, which it lists."""

    tensors: list[torch.Tensor]

    def persistent_load(self, description: Any) -> torch.Tensor:
        shape, dtype, requires_grad = description
        tensor = torch.empty(shape, dtype=dtype, requires_grad=requires_grad)
        self.tensors.append(tensor)
        return _Received.apply(tensor) if requires_grad else tensor


class _Received(torch.autograd.Function):
    """The same memory as a leaf tensor, but open to in-place operations."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.detach()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]


class TensorLink:
    """Ordered messages on a private communicator. Sending never waits for the receiver."""

    def __init__(self, comm: Any) -> None:
        self._comm = duplicate(comm)
        self._sending: deque[Any] = deque()

    def send(self, value: object, to: int) -> list[torch.Tensor]:
        """Send a copy of ``value``; return its tensors that await a gradient."""
        outliner = _Outliner(outline := io.BytesIO())
        outliner.tensors = []
        outliner.dump(value)
        self._sending.append(self._comm.Isend(outline.getvalue(), to, _OUTLINE_TAG))
        for tensor in outliner.tensors:
            copy = tensor.detach().clone(memory_format=torch.contiguous_format)
            self._sending.extend(self._comm.Isend(p, to, _TENSOR_TAG) for p in _pieces(copy))
        self._sent()
        return [tensor for tensor in outliner.tensors if tensor.requires_grad]

    def receive(self, source: int) -> tuple[Any, list[torch.Tensor]]:
        """Return the next value from ``source``, and leaves that collect its gradients."""
        from mpi4py import MPI

        status = MPI.Status()
        wait_until(lambda: self._comm.Iprobe(source, _OUTLINE_TAG, status))
        outline = bytearray(status.Get_count())
        wait_for([self._comm.Irecv(outline, source, _OUTLINE_TAG)])
        allocator = _Allocator(io.BytesIO(outline))
        allocator.tensors = []
        value = allocator.load()
        pieces = [piece for tensor in allocator.tensors for piece in _pieces(tensor.detach())]
        wait_for([self._comm.Irecv(piece, source, _TENSOR_TAG) for piece in pieces])
        return value, [tensor for tensor in allocator.tensors if tensor.requires_grad]

    def wait_until_sent(self) -> None:
        wait_until(self._sent)

    def close(self, neighbours: list[int]) -> None:
        """Read up to the ``GOODBYE`` of each of these workers, and free the communicator."""
        for neighbour in neighbours:
            while self.receive(neighbour)[0] is not GOODBYE:
                pass
        self.wait_until_sent()
        self._comm.Free()

    def _sent(self) -> bool:
        while self._sending and self._sending[0].Test():
            self._sending.popleft()
        return not self._sending

"""What keeps a GPU busy: copies that do not block the host, and replayed minibatch steps."""

import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dist_pg.experience.batch import Batch

Work = Callable[[], None]


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU runs while the host prepares the next."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def batch_on(device: torch.device, batch: Batch[np.ndarray]) -> Batch[Tensor]:
    return batch.map(lambda column: to_device(column, device))


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """In TF32, which is cuDNN's default, a worker's own steps would not have the ratio 1."""
    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    backends: list[Any] = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn]
    with ExitStack() as stack:
        for backend in backends:
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # A user's `cudnn.flags` reads this older switch, which raises if the newer ones differ.
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        # A CNN's graph is checked against its eager step, which must therefore repeat.
        stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        cudnn.deterministic = True
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield


def run_and_capture(work: Work) -> Work:
    """Capturing runs nothing, and must follow a real run on the same side stream."""
    main, side = torch.cuda.current_stream(), _side_stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        work()
    main.wait_stream(side)
    try:
        return _capture(work)
    except RuntimeError:
        # Until some capture has ended well, torch's random generator takes one to be under way.
        _capture(torch.zeros((), device=side.device).zero_)
        raise


def _capture(work: Callable[[], object]) -> Work:
    graph, side = torch.cuda.CUDAGraph(), _side_stream()
    with ExitStack() as stack:
        if gc.isenabled():  # Collecting an old graph frees its memory, which would spoil this one.
            gc.disable()
            stack.callback(gc.enable)
        # After a failed capture, `torch.cuda.graph` alone would leave the side stream current.
        stack.enter_context(torch.cuda.stream(side))
        stack.enter_context(torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"))
        work()
    return graph.replay


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    """Always the same, because cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream()

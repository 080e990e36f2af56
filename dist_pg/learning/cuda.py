"""What keeps a GPU busy: copies that do not block the host, and replayed minibatch steps."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

Work = Callable[[], None]


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU runs while the host prepares the next."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """By default cuDNN convolves in TF32, and a worker's own steps would not have the ratio 1."""
    if device.type != "cuda":
        return nullcontext()
    cudnn = torch.backends.cudnn
    return cudnn.flags(
        cudnn.enabled, cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False
    )


def run_and_capture(work: Work) -> Work:
    """Capturing runs nothing, and must follow a real run on the same side stream."""
    main, side = torch.cuda.current_stream(), _side_stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        work()
    main.wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # After a failed capture, `torch.cuda.graph` alone would leave the side stream current.
    with (
        torch.cuda.stream(side),
        torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"),
    ):
        work()
    return graph.replay


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    """Always the same, because cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream()

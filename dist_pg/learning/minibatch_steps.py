"""One optimizer step for each minibatch of some tables: eagerly, or by replaying a CUDA graph."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from dist_pg.learning.graphs import GraphedStep
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.shuffling import Draw
from dist_pg.policies.kernels import Array, as_array, quietly, rows_of
from dist_pg.policies.mlp import Scratch

Rates = Sequence[float | Tensor]  # In a CUDA graph they are tensors.
# It takes the minibatch's rows of each table, the rates, the draw and the MLP's buffers.
TrainStep = Callable[[Sequence[Array], Rates, Draw, Scratch], None]


@quietly
def take_steps(
    step: TrainStep,
    optimizer: Optimizer,
    draws: Iterable[Draw],
    tables: Sequence[Tensor],
    rates: Rates,
    constants: Hashable,
    graph: GraphedStep | None,
    after_each: Callable[[], None] = lambda: None,
) -> None:
    """A graph keeps each number that `step` reads, other than `rates`: `constants` lists them."""
    scratch: Scratch = {}
    arrays, size = [as_array(table.contiguous()) for table in tables], 0
    for number, draw in enumerate(draws):
        if graph is None:
            if size != draw.rows.shape[0]:  # Each size would keep its own buffers.
                size, scratch = draw.rows.shape[0], {}
            step([rows_of(table, draw.rows) for table in arrays], rates, draw, scratch)
        else:
            if not number:
                graph.begin_update(tables, len(draw.rows), rates, constants)
            for table, gathered in zip(tables, graph.tables, strict=True):
                torch.index_select(table, 0, draw.rows, out=gathered)
            graph.run(partial(step, graph.tables, graph.rates, draw, graph.scratch))
        optimizer.adapt_axes()
        after_each()

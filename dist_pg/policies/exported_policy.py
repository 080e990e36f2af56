"""The served policy as one tensor program, from raw observations to finished actions."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from dist_pg.policies.networks import Actor
from dist_pg.spaces import Spaces, usable
from dist_pg.spaces.observations import is_dense

MEMORY, NEXT_MEMORY = "memory", "next_memory"
GUARD = "guard"


class ExportedPolicy(nn.Module):
    """One `[batch, ...]` input for each leaf of the observation, and one output for each of the
    action's. One with a memory or a history also takes that, and returns the next.

    A graph cannot raise. So a row that `spaces/usable.py` refuses looks up an entry past the end of
    `guard`, which is an error in ONNX. For a runtime that lets it pass, its action is made absurd.
    """

    guard: Tensor

    def __init__(self, actor: Actor, spaces: Spaces) -> None:
        super().__init__()
        self.actor, spaces = actor, spaces.of_actor
        self._spaces = spaces
        self.input_names = [leaf.name for leaf in spaces.observations.leaves]
        self.output_names = [leaf.name for leaf in spaces.actions.leaves]
        if actor.memory_width:
            self.input_names.append(MEMORY)
            self.output_names.append(NEXT_MEMORY)
        # For each one-hot column: which of its leaf's entries it tests, and for what value.
        self._tests = {}
        for leaf in (leaf for leaf in spaces.observations.leaves if not is_dense(leaf)):
            counts, first = leaf.choices
            entry = np.repeat(np.arange(len(counts)), counts)
            value = np.arange(counts.sum()) - (counts.cumsum() - counts - first)[entry]
            self._tests[leaf.path] = torch.from_numpy(entry), torch.from_numpy(value)
        actions = spaces.actions
        self._range = torch.tensor(
            np.array([actions.low, actions.high, actions.center, actions.half_width])
        )
        self._absurd = torch.empty(actions.size, dtype=torch.float64)
        for leaf, place in zip(actions.leaves, actions.columns, strict=True):
            self._absurd[place] = _absurd(np.dtype(leaf.space.dtype))
        self.register_buffer(GUARD, torch.ones(1, dtype=torch.bool))

    def example(self, batch: int) -> tuple[Tensor, ...]:
        """Inputs that it takes: float32, but int64 for choices."""
        inputs = [
            torch.ones(batch, *leaf.shape)
            if is_dense(leaf)
            else torch.tensor(np.tile(leaf.choices[1], batch)).reshape(batch, *leaf.shape)
            for leaf in self._spaces.observations.leaves
        ]
        width = self.actor.memory_width
        return (*inputs, torch.zeros(batch, width)) if width else tuple(inputs)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        columns, conditions = [], []
        for leaf, values in zip(self._spaces.observations.leaves, inputs, strict=False):
            flat = values.reshape(-1, leaf.size)
            if not is_dense(leaf):
                entry, value = self._tests[leaf.path]
                flat = (flat.index_select(1, entry) == value).float()
                conditions.append(flat.sum(1, keepdim=True) == leaf.size)
            columns.append(flat)
        encoded = torch.cat(columns, -1)
        output, memory = self.actor.output_and_memory(encoded, inputs[-1])
        sample = self.actor.served(output)

        conditions += [*self._conditions_on(encoded), output.isfinite()]
        conditions += [inputs[-1].isfinite()] if self.actor.memory_width else []
        is_usable = torch.cat(conditions, 1).all(1)
        is_usable = is_usable & self.guard.index_select(0, (~is_usable).long())

        actions, (low, high, center, half_width) = self._spaces.actions, self._range
        clipped = (sample.double() * half_width + center).maximum(low).minimum(high)
        clipped = clipped.where(is_usable[:, None], self._absurd)
        outputs = []
        for leaf, place in zip(actions.leaves, actions.columns, strict=True):
            dtype = torch.from_numpy(np.zeros(0, leaf.space.dtype)).dtype
            part = clipped[:, place] if dtype.is_floating_point else clipped[:, place].round()
            outputs.append(part.to(dtype).reshape(-1, *leaf.shape))
        return (*outputs, memory) if self.actor.memory_width else tuple(outputs)

    def _conditions_on(self, encoded: Tensor) -> Iterator[Tensor]:
        yield encoded.isfinite()
        for _, columns, largest in usable.whole_number_columns(self._spaces):
            yield encoded[:, columns] == encoded[:, columns].clamp(0, largest).round()


def _absurd(dtype: np.dtype) -> float:
    """The value of this type that is least like an action."""
    if dtype.kind in "iu":
        return float(np.iinfo(dtype).min or min(np.iinfo(dtype).max, 2**63))
    return np.nan if dtype.kind == "f" else 0

"""Experience as the learner keeps it: flat, on its device, one segment after another.

No scan crosses a segment's end, so fragments of any length and whole episodes can lie end
to end with no padding, and the estimators see one long column.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dist_pg.experience.batch import Batch, Episode
from dist_pg.learning.cuda import to_device
from dist_pg.policies.memory import Sequences
from dist_pg.spaces import Spaces


@dataclass(frozen=True)
class Steps:
    observation: Tensor  # [N, row], as `spaces/rows.py` lays it out
    action: Tensor  # [N, action size]
    log_prob: Tensor  # [N], under the behavior policy
    reward: Tensor  # [N]
    terminated: Tensor  # [N]
    last: Tensor  # [N], the last step of its segment
    opens_column: Tensor  # [N]; columns are sampled independently of one another
    final_observation: Tensor  # [S, row]
    memory: Tensor  # [S, memory width], before the segment's first step
    lengths: np.ndarray  # [S]

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def sequences(self) -> Sequences:
        return Sequences(self.lengths, self.memory)

    @cached_property
    def last_rows(self) -> Tensor:
        return to_device(self.lengths.cumsum() - 1, self.reward.device)

    def to(self, device: torch.device) -> "Steps":
        return Steps(
            **{name: getattr(self, name).to(device) for name in _TENSORS}, lengths=self.lengths
        )

    @classmethod
    def from_batch(cls, batch: Batch, device: torch.device) -> "Steps":
        time = np.arange(len(batch.reward))
        valid = time < batch.length[:, None]  # [B, T]

        def flat(array: np.ndarray) -> np.ndarray:
            return array.swapaxes(0, 1)[valid]

        position = np.broadcast_to(time, valid.shape)[valid]
        last = flat(batch.terminated | batch.truncated) | np.roll(position == 0, -1)
        lengths = np.diff(np.flatnonzero(last), prepend=-1)
        # A segment that does not open its column opens an episode, with nothing to remember.
        memory = np.zeros((len(lengths), batch.memory.shape[1]), batch.memory.dtype)
        memory[position[lengths.cumsum() - lengths] == 0] = batch.memory
        arrays = {
            "observation": flat(batch.observation),
            "action": flat(batch.action),
            "log_prob": flat(batch.log_prob),
            "reward": flat(batch.reward),
            "terminated": flat(batch.terminated),
            "last": last,
            "opens_column": position == 0,
            # Copied like the rest: a view would pin the whole batch in Ray's object store.
            "final_observation": batch.final_observation.copy(),
            "memory": memory,
        }
        return cls._on(device, arrays, lengths)

    @classmethod
    def from_episodes(
        cls, episodes: Sequence[Episode], spaces: Spaces, memory_width: int, device: torch.device
    ) -> "Steps":
        lengths = np.array([len(episode.reward) for episode in episodes])
        seen = [np.stack([spaces.rows.pack(row) for row in each.observation]) for each in episodes]
        unknown = [np.full(length, np.nan) for length in lengths]
        log_probs = [
            missing if each.log_prob is None else each.log_prob
            for each, missing in zip(episodes, unknown, strict=True)
        ]
        last = np.isin(np.arange(lengths.sum()), lengths.cumsum() - 1)
        arrays = {
            "observation": np.concatenate([rows[:-1] for rows in seen]),
            "action": np.concatenate([each.action for each in episodes], dtype=np.float32),
            "log_prob": np.concatenate(log_probs, dtype=np.float32),
            "reward": np.concatenate([each.reward for each in episodes], dtype=np.float32),
            "terminated": last & np.repeat([each.terminated for each in episodes], lengths),
            "last": last,
            "opens_column": np.roll(last, 1),
            "final_observation": np.stack([rows[-1] for rows in seen]),
            "memory": np.zeros((len(episodes), memory_width), np.float32),
        }
        return cls._on(device, arrays, lengths)

    @classmethod
    def _on(
        cls, device: torch.device, arrays: dict[str, np.ndarray], lengths: np.ndarray
    ) -> "Steps":
        tensors = {name: to_device(array, device) for name, array in arrays.items()}
        return cls(**tensors, lengths=lengths)

    @classmethod
    def join(cls, parts: Sequence["Steps"]) -> "Steps":
        tensors = {name: torch.cat([getattr(part, name) for part in parts]) for name in _TENSORS}
        return cls(**tensors, lengths=np.concatenate([part.lengths for part in parts]))


_TENSORS = [field.name for field in dataclasses.fields(Steps) if field.name != "lengths"]

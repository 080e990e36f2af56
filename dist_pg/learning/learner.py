"""The learner: a table of policies, each of which is updated from its own batches."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import numpy as np
import torch

from dist_pg.config import Config
from dist_pg.experience.batch import MAIN_POLICY, Batch, grouped
from dist_pg.experience.snapshot import Snapshot
from dist_pg.learning import cuda
from dist_pg.learning.interface import BaseLearner, LearnerState, under
from dist_pg.learning.policy_learner import PolicyLearner
from dist_pg.learning.shuffling import Shuffler
from dist_pg.policies.networks import ActorCritic
from dist_pg.process.ranks import ALONE, Ranks
from dist_pg.spaces.mirror import Mirror


class Learner(BaseLearner):
    def __init__(
        self,
        networks: Mapping[str, ActorCritic],
        config: Config,
        device: torch.device,
        seed: int,
        guides: Sequence[Batch[np.ndarray]] = (),
        ranks: Ranks = ALONE,
        mirror: Mirror | None = None,
    ) -> None:
        """`guides` are recorded episodes, which join their policy's replay and have no lag."""
        self.config, self.device, self.device_type = config, device, device.type
        self.version = self.env_steps = 0
        shuffler = Shuffler(config.learner.minibatch, np.random.default_rng(seed))
        self._ranks = ranks
        self.policies = {
            name: PolicyLearner(
                each, config, device, shuffler, self._on_device(guides, name), mirror, ranks
            )
            for name, each in networks.items()
        }
        self._is_between_updates = True

    def snapshot(self) -> Snapshot:
        weights = {name: each.networks.actor.weights() for name, each in self.policies.items()}
        drift = {name: each.exploration.drift for name, each in self.policies.items()}
        return Snapshot(self.version, weights, drift)

    def update(self, batches: Sequence[Batch[np.ndarray]]) -> dict[str, float]:
        """Train on the window with these accepted batches added, and return the metrics. Each rank
        is given its own. If no rank has any, there is no update and no metric."""
        fresh, steps = grouped(batches), self._steps_by_policy(batches)
        if not any(steps.values()):
            return {}
        with torch.no_grad(), cuda.full_precision(self.device):
            # Scoring calls the user's estimator. If that fails, the weights are still whole.
            prepared = {
                name: policy.prepare(
                    self._on_device(fresh, name), self.config, self.version, self.env_steps
                )
                for name, policy in self.policies.items()
                if steps[name]
            }
            self._is_between_updates = False
            measured = {
                name: self.policies[name].train(work, self.version)
                for name, work in prepared.items()
            }
        self._is_between_updates = True
        self.version += 1
        self.env_steps += sum(steps.values())
        return _merged(measured)

    def state(self) -> LearnerState | None:
        if not self._is_between_updates:  # After a GPU's failure, copying would fail as well.
            return None
        tensors = {
            f"{name}/{key}": tensor.detach().cpu().clone()
            for name, policy in self.policies.items()
            for key, tensor in policy.state().items()
        }
        return LearnerState(self.env_steps, self.version, tensors)

    def start_from(
        self, state: LearnerState, while_waiting: Callable[[], None] | None = None
    ) -> None:
        for name, policy in self.policies.items():
            policy.restore(under(f"{name}/", state.tensors))
        self.env_steps, self.version = state.env_steps, state.version

    def _steps_by_policy(self, batches: Sequence[Batch[np.ndarray]]) -> dict[str, int]:
        """Over all ranks."""
        steps = [sum(x.steps for x in batches if x.policy == name) for name in self.policies]
        if self._ranks.count > 1:
            steps = self._ranks.add_up(torch.tensor(steps, device=self.device)).tolist()
        return dict(zip(self.policies, steps, strict=True))

    def _on_device(
        self, batches: Sequence[Batch[np.ndarray]], policy: str
    ) -> list[Batch[torch.Tensor]]:
        return [cuda.batch_on(self.device, batch) for batch in batches if batch.policy == policy]


def _merged(by_policy: dict[str, dict[str, float]]) -> dict[str, float]:
    """Each named policy's metrics under its name, beside their means over the policies."""
    if by_policy.keys() == {MAIN_POLICY}:
        return by_policy[MAIN_POLICY]
    merged, values = {}, dict[str, list[float]]()
    for policy, metrics in by_policy.items():
        for name, value in metrics.items():
            merged[f"{policy}/{name}"] = value
            values.setdefault(name, []).append(value)
    return merged | {name: fmean(each) for name, each in values.items()}

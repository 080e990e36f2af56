"""One policy's update: replay -> score -> loss -> update rule, and the critic beside it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dist_pg.config import Config, LearnerConfig
from dist_pg.config.settings import MINIBATCH_RULES
from dist_pg.errors import TrainingError
from dist_pg.experience.batch import Batch, joined
from dist_pg.learning import diagnostics, epochs, fast_path, learning_rate, loss
from dist_pg.learning.extra_loss import ExtraLoss
from dist_pg.learning.graphs import Fuse, GraphedStep
from dist_pg.learning.interface import under
from dist_pg.learning.minibatch import Minibatch
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.replay import Replay
from dist_pg.learning.reward_search import RewardSearch
from dist_pg.learning.reward_size import RewardSize
from dist_pg.learning.rules import RULES
from dist_pg.learning.scoring import score
from dist_pg.learning.shuffling import Shuffler
from dist_pg.learning.update import Update
from dist_pg.learning.weight_profile import WeightProfile
from dist_pg.policies import unpacking
from dist_pg.policies.distributions import log_stds_in
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import Actor, ActorCritic, Critic
from dist_pg.process import user_code

# From this size on, the critic gets a thread of its own, and so any core that is idle. A smaller
# one spends too much of its time in Python, which runs one thread at a time.
WEIGHTS_FOR_A_THREAD = 15_000


class Prepared(NamedTuple):
    """The replay begins with the steps of guides, and ends with the fresh ones."""

    update: Update
    guide_steps: int
    lags: np.ndarray  # of each of the other steps
    has_restarted_critic: bool


class PolicyLearner:
    def __init__(
        self,
        networks: ActorCritic,
        config: Config,
        device: torch.device,
        shuffler: Shuffler,
        guides: Sequence[Batch[Tensor]],
    ) -> None:
        self.networks, self._shuffler, self._guides = networks.to(device), shuffler, guides
        self.optimizers = {
            "actor": _optimizer(networks.actor, config.learner),
            "critic": _optimizer(networks.critic, config.learner),
        }
        self.replay = Replay()
        self.graphs: dict[str, GraphedStep] = {}
        if config.learner.cuda_graphs and device.type == "cuda" and shuffler.ranks.count == 1:
            self.use_graphs()
        self._profile = WeightProfile(device)
        self._kl_factor = torch.ones((), dtype=torch.float64, device="cpu")
        self._search, self._reward_size = RewardSearch(networks.actor), RewardSize(networks.critic)
        self._extra_loss = None
        if name := config.learner.extra_loss:
            self._extra_loss = ExtraLoss(user_code.load_function(name, "learner.extra_loss"))

    def use_graphs(self) -> None:
        fuse = Fuse()
        for name, optimizer in self.optimizers.items():
            self.graphs[name] = GraphedStep(optimizer.changed_by_a_step, fuse)

    def prepare(
        self, fresh: Sequence[Batch[Tensor]], config: Config, version: int, env_steps: int
    ) -> Prepared:
        """Add the fresh batches to the replay, and score it under today's networks."""
        self.replay.add(fresh, window=config.learner.window)
        window, guides = self.replay.usable(version, config.lag_bound), self._draw_guides(config)
        batch, fresh_steps = joined([*guides, *window], torch.cat), sum(x.steps for x in fresh)
        has_restarted = self._reward_size.follow(batch, fresh_steps, config)
        scored = score(self.networks, batch, config)
        lags = np.repeat([version - x.version for x in window], [x.steps for x in window])

        schedule = learning_rate.scheduled(config, env_steps)
        lr_scale = schedule * learning_rate.lag_factor(lags[-fresh_steps:], config)
        if config.learner.target_kl:
            lr_scale *= self._kl_factor.item()
        replay = Minibatch(
            networks=self.networks,
            config=config,
            env_steps=env_steps,
            schedule=schedule,
            entropy_weight=loss.entropy_weight(config, schedule),
            extra_loss=self._extra_loss,
            columns=scored.columns() | loss.ratio_limits(scored, config),
            start_policy=scored.start_policy,
            sequences=Sequences(batch.lengths, batch.memory),
            rows=slice(None),
        )
        optimizer, graph = self.optimizers["actor"], self.graphs.get("actor")
        update = Update(replay, scored, optimizer, self._shuffler, fresh_steps, lr_scale, graph)
        return Prepared(update, batch.steps - len(lags), lags, has_restarted)

    def train(self, prepared: Prepared, version: int) -> dict[str, float]:
        """Returns the update's metrics."""
        update, config = prepared.update, prepared.update.replay.config
        scored, fresh = update.scored, update.fresh_steps
        self._profile.add(scored.weight, scored.batch.lengths, prepared.lags)
        measured = diagnostics.of_replay(self.networks.actor, scored, fresh)
        measured |= self._train_both(prepared)
        # Last, so that a snapshot's own batches are exactly on-policy at the next update.
        measured["outliers/observation_stds"] = self._update_normalizers(scored.batch, fresh)
        self._require_finite(version)
        metrics = diagnostics.read(measured, prepared.lags)
        if target := config.learner.target_kl:
            # A batch that has grown stands for several updates.
            target *= update.replay.schedule * config.fresh_steps / config.sampling.fresh_steps
            factor, kl = self._kl_factor.item(), metrics["policy/kl"]
            self._kl_factor.fill_(learning_rate.next_kl_factor(factor, kl=kl, target=target))
        return metrics | {
            "learner/lr": update.lr,
            "learner/passes": config.learner.passes,
            "learner/replay_steps": scored.batch.steps,
            "outliers/critic_restarts": float(prepared.has_restarted_critic),
        }

    def state(self) -> dict[str, Tensor]:
        """The live tensors."""
        parts = {"networks": self.networks.state_dict(), **self._counters()}
        parts |= {f"optimizer.{name}": each.state() for name, each in self.optimizers.items()}
        return {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.networks.load_state_dict(under("networks.", tensors))
        for name, optimizer in self.optimizers.items():
            optimizer.restore(under(f"optimizer.{name}.", tensors))
        for part, own in self._counters().items():
            for name, tensor in under(f"{part}.", tensors).items():
                own[name].copy_(tensor)

    def _counters(self) -> dict[str, dict[str, Tensor]]:
        return {
            "profile": self._profile.sums,
            "step_size": {"kl_factor": self._kl_factor},
            "search": {"informative_updates": self._search.informative_updates},
            "reward_size": self._reward_size.state(),
        }

    def _train_both(self, prepared: Prepared) -> dict[str, Tensor]:
        update = prepared.update
        if self.networks.critic.shares_encoder:  # Its inputs hold only until the encoder changes.
            return self._train_critic(prepared) | self._train_actor(update)
        if not self._gains_from_a_thread(update.replay.config):
            return self._train_actor(update) | self._train_critic(prepared)
        _ = update.draws  # The actor draws first here too, so that no number changes.
        with ThreadPoolExecutor(1) as thread:
            of_critic = thread.submit(torch.no_grad()(self._train_critic), prepared)
            return self._train_actor(update) | of_critic.result()

    def _gains_from_a_thread(self, config: Config) -> bool:
        weights = self.optimizers["critic"].weights
        return (
            fast_path.serves(self.networks.actor, config)
            and config.update in MINIBATCH_RULES
            and config.learner.threads == self._shuffler.ranks.count == 1
            and weights.is_cpu
            and len(weights) >= WEIGHTS_FOR_A_THREAD
        )

    def _train_actor(self, update: Update) -> dict[str, Tensor]:
        config, ranks = update.replay.config, self._shuffler.ranks
        searches = config.learner.search_for_reward and update.lr * config.learner.std_lr_factor
        widened = self._search.wider_log_stds(update.scored.batch) if searches else []
        gradient_norm = RULES[config.update](update)
        for log_std, value in widened:
            log_std.copy_(value)
        measured = diagnostics.of_update(update) | {"gradient_norm/actor": gradient_norm}
        # The fast path never computes its own terms' values, so no run logs those.
        for name in update.term_values.keys() - fast_path.TERMS:
            measured[f"loss/{name}"] = torch.stack(update.term_values[name]).mean()
        # Learners must stay alike, though GPUs round differently and each measures for itself.
        ranks.follow_first(update.optimizer.weights)
        ranks.follow_first(measured["policy/kl"])
        return measured

    def _train_critic(self, prepared: Prepared) -> dict[str, Tensor]:
        update, optimizer = prepared.update, self.optimizers["critic"]
        settings, targets = update.replay.config.learner, update.scored.value_target
        new = torch.cat([targets[: prepared.guide_steps], targets[-update.fresh_steps :]])
        self.networks.critic.rescale(new)
        epochs.train_critic(
            self.networks,
            optimizer,
            self._shuffler,
            inputs=update.scored.critic_inputs,
            elapsed=update.scored.batch.elapsed,
            targets=targets,
            samples=settings.critic_passes * update.fresh_steps,
            lr=settings.critic_lr * update.replay.schedule,
            graph=self.graphs.get("critic"),
        )
        self._shuffler.ranks.follow_first(optimizer.weights)
        return {
            "loss/critic": diagnostics.critic_error(self.networks.critic, update.scored),
            "gradient_norm/critic": optimizer.take_mean_norm(),
        }

    def _update_normalizers(self, batch: Batch[Tensor], fresh: int) -> Tensor:
        """Returns the farthest outlier, in standard deviations, or 0."""
        actor = self.networks.actor
        farthest = self.networks.update_normalizers(batch.observation[-fresh:])
        if not unpacking.is_packed(batch.final_observation):
            finals = actor.visible(batch.final_observation)
            farthest = farthest.maximum(actor.normalizer.farthest_outlier(finals))
        return farthest.clamp(max=1e30)

    def _require_finite(self, version: int) -> None:
        actor, critic = self.networks.actor, self.networks.critic
        tensors = [optimizer.weights for optimizer in self.optimizers.values()]
        tensors += [actor.normalizer.scale, critic.normalizer.scale[None]]
        if not torch.cat(tensors).isfinite().all():
            advice = "Lower lr, or check the size of the rewards"
            if self._extra_loss:
                advice = "Check that learner.extra_loss and its gradient are finite, or lower lr"
            raise TrainingError(
                f"Update {version + 1} made the weights NaN or infinite. "
                f"{advice}; the last checkpoint is intact."
            )

    def _draw_guides(self, config: Config) -> list[Batch[Tensor]]:
        """Random recorded episodes, `guide.steps` in all or the next whole episode more."""
        drawn, missing = [], config.guide.steps
        while self._guides and missing > 0:
            drawn.append(self._guides[int(self._shuffler.generator.integers(len(self._guides)))])
            missing -= drawn[-1].steps
        return drawn


def _optimizer(network: Actor | Critic, settings: LearnerConfig) -> Optimizer:
    matrices = [each for each in network.parameters() if each.ndim > 1]
    rotated = matrices if settings.optimizer == "soap" else []
    return Optimizer(network, settings, rotated, log_stds_in(network))

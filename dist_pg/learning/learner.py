"""The learner: replay -> score -> estimator -> update rule."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from dist_pg.config import Config, LearnerConfig
from dist_pg.config.settings import MINIBATCH_RULES
from dist_pg.errors import TrainingError
from dist_pg.experience.batch import Batch, Snapshot, joined
from dist_pg.learning import critic, cuda, diagnostics, step_size
from dist_pg.learning.extra_loss import ExtraLoss
from dist_pg.learning.graphs import Graphs
from dist_pg.learning.interface import BaseLearner, LearnerState
from dist_pg.learning.minibatches import Shuffler
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.replay import Entry, Replay
from dist_pg.learning.reward_search import RewardSearch
from dist_pg.learning.reward_size import RewardSize
from dist_pg.learning.rules import RULES, Update
from dist_pg.learning.scoring import Scored, score
from dist_pg.learning.steps import Steps
from dist_pg.learning.team import ALONE, Team
from dist_pg.learning.weight_profile import WeightProfile
from dist_pg.policies import unpacking
from dist_pg.policies.distributions import categoricals_in, gaussians_in, log_stds_in
from dist_pg.policies.networks import Actor, Agent, Critic
from dist_pg.process import user_code

# From this size on, the critic gets a thread of its own, and so any core that is idle. A smaller
# one spends too much of its time in Python, which runs one thread at a time.
WEIGHTS_FOR_A_THREAD = 15_000


def _optimizer(network: Actor | Critic, settings: LearnerConfig) -> Optimizer:
    layers = network if settings.soap_layers == "all" else network.mlp
    matrices = [each for each in layers.parameters() if each.ndim > 1]
    rotated = matrices if settings.optimizer == "soap" else []
    return Optimizer(network, settings, rotated, log_stds_in(network))


class Learner(BaseLearner):
    def __init__(
        self,
        agent: Agent,
        config: Config,
        device: torch.device,
        seed: int,
        guides: Sequence[Steps] = (),
        team: Team = ALONE,
    ) -> None:
        """`guides` are recorded episodes, which join the replay and have no lag."""
        self.agent, self.config = agent.to(device), config
        self.device, self.device_type = device, device.type
        self.version = self.env_steps = 0
        self.optimizers = {
            "actor": _optimizer(agent.actor, config.learner),
            "critic": _optimizer(agent.critic, config.learner),
        }
        self._replay = Replay()
        self._profile = WeightProfile(device)
        self._guides = [guide.to(device) for guide in guides]
        self._kl_factor = torch.ones((), dtype=torch.float64, device="cpu")
        self._search = RewardSearch(agent.actor)
        self._reward_size = RewardSize(agent.critic)
        self._extra_loss = None
        if name := config.learner.extra_loss:
            function = user_code.load_function(name, "learner.extra_loss")
            self._extra_loss = ExtraLoss(function, agent.actor, self.optimizers["actor"])
        is_plain = agent.actor.is_plain_mlp and team.size == 1 and not self._extra_loss
        is_graphed = config.learner.cuda_graphs and device.type == "cuda" and is_plain
        self._trains_both_at_once = (
            is_plain
            and device.type == "cpu"
            and config.learner.threads == 1
            and config.update in MINIBATCH_RULES
            and len(self.optimizers["critic"].weights) >= WEIGHTS_FOR_A_THREAD
        )
        self._shuffler = Shuffler(
            config.learner.minibatch,
            np.random.default_rng(seed),
            team,
            Graphs() if is_graphed else None,
        )
        self._is_between_updates = True

    def snapshot(self) -> Snapshot:
        return self.agent.actor.snapshot(self.version)

    def state(self) -> LearnerState | None:
        if not self._is_between_updates:  # After a GPU's failure, copying would fail as well.
            return None
        parts = {"agent": self.agent.state_dict(), "profile": self._profile.sums}
        parts["step_size"] = {"kl_factor": self._kl_factor}
        parts["search"] = {"informative_updates": self._search.informative_updates}
        parts["reward_size"] = self._reward_size.state()
        parts |= {f"adam.{name}": each.state() for name, each in self.optimizers.items()}
        tensors = {
            f"{part}.{name}": tensor.detach().cpu().clone()
            for part, state in parts.items()
            for name, tensor in state.items()
        }
        return LearnerState(self.env_steps, self.version, tensors)

    def restore(self, state: LearnerState) -> None:
        self.agent.load_state_dict(state.part("agent"))
        for name, optimizer in self.optimizers.items():
            optimizer.restore(state.part(f"adam.{name}"))
        for name, sums in state.part("profile").items():
            self._profile.sums[name].copy_(sums)
        for name, counts in state.part("reward_size").items():
            self._reward_size.state()[name].copy_(counts)
        self._kl_factor.fill_(state.part("step_size").get("kl_factor", 1.0))
        self._search.informative_updates.fill_(state.part("search").get("informative_updates", 0))
        self.env_steps, self.version = state.env_steps, state.version

    def update(self, batches: Sequence[Batch]) -> dict[str, float]:
        with torch.no_grad(), cuda.full_precision(self.device):
            return self._update(batches)

    def _update(self, batches: Sequence[Batch]) -> dict[str, float]:
        config, actor = self.config, self.agent.actor
        self._replay.add(
            [Entry(each.version, Steps.from_batch(each, self.device)) for each in joined(batches)],
            window=config.learner.window,
        )
        window = self._replay.usable(self.version, config.lag_bound)
        fresh = sum(batch.steps for batch in batches)
        guides = self._draw_guides()
        steps = Steps.join([*guides, *(entry.steps for entry in window)])
        has_restarted = self._reward_size.follow(steps, fresh, config)
        scored = score(self.agent, steps, config)  # The fresh steps are its last rows.
        measured, lags = diagnostics.of_replay(actor, scored, fresh), self._lags(window)
        self._profile.add(scored.weight, steps.lengths, lags)

        schedule = step_size.scheduled(config, self.env_steps)
        step_scale = schedule * step_size.lag_factor(
            batches, self.version, config.learner.lag_tolerance
        )
        if config.learner.target_kl:
            step_scale *= self._kl_factor.item()

        self._is_between_updates = False
        update = self._for_the_rule(scored, fresh, step_scale, schedule)
        measured |= self._update_networks(update, recorded=sum(map(len, guides)))
        # Last, so that a snapshot's own batches are exactly on-policy at the next update.
        farthest = self.agent.update_normalizers(steps.observation[-fresh:])
        if not unpacking.is_packed(steps.final_observation):
            finals = actor.visible(steps.final_observation)
            farthest = farthest.maximum(actor.normalizer.farthest_outlier(finals))
        measured["outliers/observation_stds"] = farthest.clamp(max=1e30)
        if not self._is_finite():
            advice = "Lower lr, or check the size of the rewards"
            if self._extra_loss:
                advice = "Check that learner.extra_loss and its gradient are finite, or lower lr"
            raise TrainingError(
                f"Update {self.version + 1} made the weights NaN or infinite. "
                f"{advice}; the last checkpoint is intact."
            )
        metrics = diagnostics.read(measured, lags)
        if target := config.learner.target_kl:
            factor, kl = self._kl_factor.item(), metrics["policy/kl"]
            # A batch that has grown stands for several updates.
            target *= schedule * config.fresh_steps / config.sampling.fresh_steps
            self._kl_factor.fill_(step_size.next_kl_factor(factor, kl=kl, target=target))
        self._is_between_updates = True
        self.version += 1
        self.env_steps += fresh
        return metrics | {
            "learner/lr": config.lr * step_scale,
            "learner/passes": config.learner.passes,
            "learner/replay_steps": len(steps),
            "outliers/critic_restarts": float(has_restarted),
        }

    def _for_the_rule(
        self, scored: Scored, fresh: int, step_scale: float, schedule: float
    ) -> Update:
        return Update(
            actor=self.agent.actor,
            optimizer=self.optimizers["actor"],
            scored=scored,
            config=self.config,
            fresh_steps=fresh,
            step_scale=step_scale,
            shuffler=self._shuffler,
            extra_loss=self._extra_loss,
            schedule=schedule,
            sharing_critic=self.agent.critic if self.agent.critic.shares_encoder else None,
        )

    def _update_networks(self, update: Update, recorded: int) -> dict[str, Tensor]:
        if self.agent.critic.shares_encoder:  # Its inputs hold only until the encoder changes.
            return self._update_critic(update, recorded) | self._update_actor(update)
        if not self._trains_both_at_once:
            return self._update_actor(update) | self._update_critic(update, recorded)
        _ = update.minibatches  # The actor draws first here too, so that no number changes.
        with ThreadPoolExecutor(1) as thread:
            of_critic = thread.submit(torch.no_grad()(self._update_critic), update, recorded)
            return self._update_actor(update) | of_critic.result()

    def _update_actor(self, update: Update) -> dict[str, Tensor]:
        scored, optimizer, step_scale = update.scored, update.optimizer, update.step_scale
        probe = diagnostics.Probe(update.actor, scored)
        optimizer.std_lr_factor.fill_(self.config.learner.std_lr_factor)
        for gaussian in gaussians_in(update.actor.distribution):
            gaussian.bonus_std_limit = self.config.learner.bonus_std_limit
        for categorical in categoricals_in(update.actor.distribution):
            categorical.bonus_barrier = self.config.learner.bonus_barrier
        if self._extra_loss:
            self._extra_loss.env_steps = self.env_steps
        searches = self.config.learner.search_for_reward and self.config.lr * step_scale > 0
        widened = self._search.wider_log_stds(scored.steps) if searches else []
        outcome = RULES[self.config.update](update)
        for log_std, value in widened:
            log_std.copy_(value)
        measured = probe.measure(outcome)
        if self._extra_loss:
            measured["loss/extra"] = self._extra_loss.take_mean()
        # Learners must stay alike, though GPUs round differently and each measures for itself.
        self._shuffler.team.follow_first(optimizer.weights)
        self._shuffler.team.follow_first(measured["policy/kl"])
        return measured

    def _is_finite(self) -> bool:
        tensors = [optimizer.weights for optimizer in self.optimizers.values()]
        tensors += [self.agent.actor.normalizer.scale, self.agent.critic.normalizer.scale[None]]
        return bool(torch.cat(tensors).isfinite().all())

    def _update_critic(self, update: Update, recorded: int) -> dict[str, Tensor]:
        """The replay begins with `recorded` steps of guides, and ends with the fresh ones."""
        settings, optimizer = self.config.learner, self.optimizers["critic"]
        scored, fresh, targets = update.scored, update.fresh_steps, update.scored.value_target
        self.agent.critic.rescale(torch.cat([targets[:recorded], targets[-fresh:]]))
        critic.fit(
            self.agent,
            optimizer,
            self._shuffler,
            inputs=scored.critic_inputs,
            targets=targets,
            samples=settings.critic_passes * fresh,
            lr=settings.critic_lr * update.schedule,
        )
        self._shuffler.team.follow_first(optimizer.weights)
        return {
            "loss/critic": diagnostics.critic_loss(self.agent.critic, scored),
            "gradient_norm/critic": optimizer.take_mean_norm(),
        }

    def _draw_guides(self) -> list[Steps]:
        """Random recorded episodes, `guide.steps` in all or the next whole episode more."""
        drawn, missing = [], self.config.guide.steps
        while self._guides and missing > 0:
            drawn.append(self._guides[self._shuffler.generator.integers(len(self._guides))])
            missing -= len(drawn[-1])
        return drawn

    def _lags(self, window: list[Entry]) -> np.ndarray:
        """Of each step in the window."""
        lags = [self.version - entry.version for entry in window]
        return np.repeat(lags, [len(entry.steps) for entry in window])

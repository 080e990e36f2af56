"""One policy's update: replay -> score -> loss -> update rule, and the critic beside it."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dist_pg.config import Config, LearnerConfig
from dist_pg.config.settings import MINIBATCH_RULES
from dist_pg.errors import TrainingError
from dist_pg.estimators.inputs import Inputs
from dist_pg.estimators.table import ESTIMATORS, traced_advantage
from dist_pg.estimators.weights import effective_fraction
from dist_pg.experience.batch import Batch
from dist_pg.learning import centring, diagnostics, epochs, fast_path, learning_rate, loss
from dist_pg.learning.counters import Counters
from dist_pg.learning.exploration import Exploration
from dist_pg.learning.extra_loss import ExtraLoss
from dist_pg.learning.graphs import Fuse, GraphedStep
from dist_pg.learning.horizon import Horizon
from dist_pg.learning.interface import under
from dist_pg.learning.minibatch import Minibatch
from dist_pg.learning.mirroring import MirrorMaps
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.replay import Replay
from dist_pg.learning.reward_size import RewardSize
from dist_pg.learning.rules import RULES
from dist_pg.learning.scoring import Scored, score
from dist_pg.learning.shuffling import Shuffler
from dist_pg.learning.slow_policy import SlowPolicy
from dist_pg.learning.training_set import TrainingSet
from dist_pg.learning.update import Update
from dist_pg.learning.weight_profile import WeightProfile
from dist_pg.policies import unpacking
from dist_pg.policies.distributions import log_stds_in
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import Actor, ActorCritic, Critic
from dist_pg.process import user_code
from dist_pg.process.ranks import Ranks
from dist_pg.spaces.mirror import Mirror

# From this size on, the critic gets a thread of its own, and so any core that is idle. A smaller
# one spends too much of its time in Python, which runs one thread at a time.
WEIGHTS_FOR_A_THREAD = 15_000
STD_PACE = 2  # a trainable std's learning rate, as a multiple of `lr`


class Prepared(NamedTuple):
    update: Update
    data: TrainingSet
    has_restarted_critic: bool


class PolicyLearner:
    def __init__(
        self,
        networks: ActorCritic,
        config: Config,
        device: torch.device,
        shuffler: Shuffler,
        guides: Sequence[Batch[Tensor]],
        mirror: Mirror | None,
        ranks: Ranks,
    ) -> None:
        self._ranks = ranks
        self.networks, self._shuffler, self._guides = networks.to(device), shuffler, guides
        self.optimizers = {
            "actor": _optimizer(networks.actor, config.learner),
            "critic": _optimizer(networks.critic, config.learner),
        }
        self.replay, self._mirror = Replay(), MirrorMaps(mirror, device) if mirror else None
        self._slow_policy = SlowPolicy(networks.actor, self.optimizers["actor"].weights)
        self.graphs: dict[str, GraphedStep] = {}
        if config.learner.cuda_graphs and device.type == "cuda" and ranks.count == 1:
            self.use_graphs()
        self._profile = WeightProfile(device)
        self._reward_size = RewardSize(networks.critic)
        self.horizon, self.exploration = Horizon(networks.critic.level), Exploration(networks.actor)
        self._steering = learning_rate.KlSteering(is_plain_mlp=networks.actor.is_plain_mlp)
        self._own_estimator_learns_by_td = False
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
        usable, guides = self.replay.usable(version, config.lag_bound), self._draw_guides(config)
        data = TrainingSet.of(
            guides, usable, version=version, networks=self.networks, ranks=self._ranks
        )
        new, schedule = data.fresh, learning_rate.scheduled(config, env_steps)
        has_restarted = self._reward_size.follow(new.reward, config)
        gamma = self.horizon.aim(new, config)
        self.exploration.follow(new, config, env_steps, schedule, self.horizon)
        scored, batch = self._score(data, config, gamma), data.own

        lag_factor = learning_rate.lag_factor(data.lags[-new.steps :], config)
        caution = self.exploration.caution
        has_encoder = self.networks.actor.encoder is not None
        auto_kl = learning_rate.auto_kl(new.action.shape[1], caution, has_encoder=has_encoder)
        steered = self._steering.factor(config, schedule, lag_factor, auto_kl)
        lr_scale = schedule * lag_factor * steered
        # The std is not steered: a narrower one lowers the rate, and would then stop itself.
        std_lr_factor = STD_PACE * math.sqrt(schedule) * lag_factor / lr_scale if lr_scale else 0
        columns = scored.columns() | loss.ratio_limits(scored, config)
        if config.learner.slow_policy:
            columns["slow_policy"] = self._slow_policy.follow(scored)
        if self._mirror and config.learner.symmetry:
            columns["mirrored_inputs"] = self._mirror.inputs(self.networks.actor, batch)
        replay = Minibatch(
            networks=self.networks,
            config=config,
            env_steps=env_steps,
            schedule=schedule,
            exploration_price=self.exploration.price,
            noise_charge=self.exploration.noise_charge,
            extra_loss=self._extra_loss,
            columns=columns,
            start_policy=scored.start_policy,
            sequences=Sequences(batch.lengths, batch.memory),
            rows=slice(None),
            mirror=self._mirror,
        )
        optimizer, graph = self.optimizers["actor"], self.graphs.get("actor")
        update = Update(
            replay, scored, optimizer, self._shuffler, new.steps, lr_scale, std_lr_factor, graph
        )
        return Prepared(update, data, has_restarted)

    def train(self, prepared: Prepared, version: int) -> dict[str, float]:
        """Returns the update's metrics."""
        update, config = prepared.update, prepared.update.replay.config
        data, whole, ranks = prepared.data, update.scored.whole, self._ranks
        self._profile.add(whole.weight, data.share.lengths, data.lags)
        measured = diagnostics.of_replay(self.networks.actor, update.scored, data.fresh)
        measured |= self._train_both(prepared)
        # Last, so that a snapshot's own batches are exactly on-policy at the next update.
        measured["outliers/observation_stds"] = self._update_normalizers(data)
        self._require_finite(version)
        oldest = whole.weight[data.guide_steps :][: update.fresh_steps]
        measured["weights/oldest_ess"] = effective_fraction(oldest).nan_to_num(0)
        # Learners must stay alike, though GPUs round differently and each measures for itself.
        for tensor in measured["weights/oldest_ess"], self.networks.critic.level.reward:
            ranks.follow_first(tensor)
        metrics = diagnostics.read(measured, data.lags)
        self._steering.follow(metrics.pop(diagnostics.NETWORKS_KL))
        if "learner.window" in config.on_auto:
            self.replay.follow(metrics["weights/oldest_ess"])
        for controller in self._controllers().values():
            controller.follow_first(ranks, oldest.device)
        return metrics | {
            "exploration/price": self.exploration.price,
            "exploration/need": max(self.exploration.need, 0),
            "exploration/drift": float(self.exploration.drift.max(initial=0)),
            "critic/noise": self.horizon.noise,
            "learner/gamma": self.networks.critic.level.gamma.item(),
            "learner/lr": update.lr,
            "learner/passes": config.learner.passes,
            "learner/replay_steps": data.share.steps,
            "outliers/critic_restarts": float(prepared.has_restarted_critic),
        }

    def state(self) -> dict[str, Tensor]:
        """Most of its tensors are the live ones."""
        parts = {"networks": self.networks.state_dict(), **self._counters()}
        parts |= {name: each.state() for name, each in self._controllers().items()}
        parts |= {f"optimizer.{name}": each.state() for name, each in self.optimizers.items()}
        return {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.networks.load_state_dict(under("networks.", tensors))
        for name, optimizer in self.optimizers.items():
            optimizer.restore(under(f"optimizer.{name}.", tensors))
        for name, controller in self._controllers().items():
            controller.restore(under(f"{name}.", tensors))
        for part, own in self._counters().items():
            for name, tensor in under(f"{part}.", tensors).items():
                own[name].copy_(tensor)

    def _counters(self) -> dict[str, dict[str, Tensor]]:
        return {"profile": self._profile.sums, "reward_size": self._reward_size.state()}

    def _controllers(self) -> dict[str, Counters]:
        return {
            "step_size": self._steering,
            "horizon": self.horizon,
            "exploration": self.exploration,
        }

    def _score(self, data: TrainingSet, config: Config, gamma: float) -> Scored:
        """Before the estimator gets its inputs, the controllers see them and may change them."""
        critic, named = self.networks.critic, ESTIMATORS.get(config.estimator)
        own, share, outline, fresh = data.own, data.share, data.outline, data.fresh
        # Other targets than TD's would be at odds with the centring, after the first update.
        by_td = not named.is_monte_carlo if named else self._own_estimator_learns_by_td
        centred: Inputs

        def adjust(given: Inputs) -> Inputs:
            nonlocal centred
            if by_td or not critic.normalizer.count:
                is_weighted = not named or named.is_weighted
                given = centring.follow(critic.level, given, outline, is_weighted=is_weighted)
            fragility, is_searching = self.exploration.fragility, self.exploration.need > 0
            latest = given.last_steps(fresh.steps)
            self.horizon.follow(fresh, latest, fragility, is_searching=is_searching)
            centred = given
            if named and by_td:
                reward = self.exploration.rewards(given.reward, own.observation, share)
                return replace(given, reward=reward)
            return given

        scored = score(self.networks, own, config, gamma, adjust, (share, outline))
        if not named:
            targets = traced_advantage(centred).value_target
            self._own_estimator_learns_by_td = torch.allclose(scored.whole.value_target, targets)
        return scored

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
            and config.learner.threads == self._ranks.count == 1
            and weights.is_cpu
            and len(weights) >= WEIGHTS_FOR_A_THREAD
        )

    def _train_actor(self, update: Update) -> dict[str, Tensor]:
        config, ranks = update.replay.config, self._ranks
        gradient_norm = RULES[config.update](update)
        measured = diagnostics.of_update(update) | {"gradient_norm/actor": gradient_norm}
        # The fast path never computes its own terms' values, so no run logs those.
        for name in sorted(update.term_values.keys() - fast_path.TERMS):
            measured[f"loss/{name}"] = ranks.add_up(torch.stack(update.term_values[name]).mean())
        ranks.follow_first(update.optimizer.weights)
        return measured

    def _train_critic(self, prepared: Prepared) -> dict[str, Tensor]:
        update, optimizer = prepared.update, self.optimizers["critic"]
        settings, critic = update.replay.config.learner, self.networks.critic
        whole, share = update.scored.whole, update.scored.share
        values, age = whole.value_target, whole.batch.age
        if settings.critic_lr * update.replay.schedule:
            centring.take_over(critic.level, values, age)
        targets = critic.without_level(values, age)
        new = torch.cat([targets[: prepared.data.guide_steps], targets[-update.fresh_steps :]])
        critic.rescale(new)
        epochs.train_critic(
            self.networks,
            optimizer,
            self._shuffler,
            share,
            inputs=update.scored.critic_inputs,
            age=update.scored.batch.age,
            targets=share.own(targets),
            samples=settings.critic_passes * update.fresh_steps,
            lr=settings.critic_lr * update.replay.schedule,
            graph=self.graphs.get("critic"),
        )
        self._ranks.follow_first(optimizer.weights)
        return {
            "loss/critic": diagnostics.critic_error(critic, whole),
            "gradient_norm/critic": optimizer.take_mean_norm(),
        }

    def _update_normalizers(self, data: TrainingSet) -> Tensor:
        """Returns the farthest outlier, in standard deviations, or 0."""
        actor, finals = self.networks.actor, data.own.final_observation
        farthest = self.networks.update_normalizers(data.own_fresh_observations, self._ranks)
        if not unpacking.is_packed(finals):
            extremes = self._ranks.extremes(finals if data.share.fraction else finals[:0])
            farthest = farthest.maximum(actor.normalizer.farthest_outlier(actor.visible(extremes)))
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

"""Recorded episodes: collecting them, cloning them, and judging a policy by them."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from dist_pg import presets
from dist_pg.batch import Episode
from dist_pg.errors import InputError, TrainingError
from dist_pg.evaluation import off_policy
from dist_pg.launch import machine, settings
from dist_pg.launch.using import open_run, task_of
from dist_pg.learning.cloning import clone
from dist_pg.learning.learner import Learner, choose_device
from dist_pg.learning.steps import Steps
from dist_pg.policies.agent import Agent
from dist_pg.progress import display
from dist_pg.progress.meter import Totals
from dist_pg.runs import checkpoints, datasets, home, lookup, store
from dist_pg.runs.folder import Record, RunFolder, Status, require_unused
from dist_pg.runs.tracker import Tracker
from dist_pg.sampling.recording import record
from dist_pg.sampling.seeds import Seeds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collection:
    dataset: str
    episodes: int
    steps: int
    return_mean: float


@dataclass(frozen=True)
class Clone:
    run_id: str | None
    run_dir: str
    status: Status
    episodes: int
    steps: int
    log_likelihood: float


@display.notices()
def collect(
    run: str, *, episodes: int, seed: int, out: str | None, tracking_uri: str | None
) -> Collection:
    folder, checkpoint = open_run(run, tracking_uri)
    name = run if lookup.is_run_id(run) else folder.path.name
    path = home.place(out) if out else home.runs_folder() / "datasets" / f"{name}-v{seed}"
    require_unused(path)
    task, snapshot = task_of(checkpoint, folder), checkpoint.snapshot()
    returns, lengths = [], []

    def counted() -> Iterator[Episode]:
        for episode in record(snapshot, task, checkpoint.config, episodes=episodes, seed=seed):
            returns.append(float(episode.reward.sum()))
            lengths.append(len(episode.reward))
            if len(returns) % max(episodes // 10, 1) == 0:
                log.info("%d/%d episodes  return %.5g", len(returns), episodes, fmean(returns))
            yield episode

    datasets.write(path.resolve(), task, counted())
    return Collection(str(path.resolve()), episodes, sum(lengths), fmean(returns))


@display.notices()
def imitate(
    name: str,
    given: dict[str, Any],
    *,
    target: str | None,
    epochs: int,
    out: str | None,
    tracking_uri: str | None,
) -> Clone:
    """The clone is a run at step 0, which `resume` and `init_from` can train on."""
    dataset, uri = datasets.read(name), store.choose_uri(tracking_uri)
    if not (env := target or dataset.env):
        raise InputError(f"The dataset {name} does not name its environment; give --env.")
    inherited = {} if target else dataset.env_settings
    config, task = settings.resolve(env, presets.merge(inherited, given))
    task.spaces.require_same(dataset.spaces, ours=config.env, theirs=f"the dataset {name}")
    device, seeds = choose_device(config.device), Seeds(config.seed, attempt=0)
    steps = Steps.from_episodes(dataset.episodes, task.spaces, config.policy.memory, device)

    folder = RunFolder.create(home.place(out) if out else None, config.env)
    run = Record(tracking_uri=store.without_password(uri), module_folders=list(task.folders))
    tracker = Tracker(folder, uri, config, 0, machine.versions() | {"cloned_from": name})
    status: Status = "FAILED"
    with folder.owned(), machine.cpu_threads(config.learner.threads):
        folder.write_config(config)
        folder.write_record(run)
        try:
            agent = Agent(task.spaces, config.policy, seeds.initial_weights()).to(device)
            fitting = clone(agent, steps, config, epochs=epochs, seed=seeds.minibatches())
            for epoch, likelihood in enumerate(fitting, 1):
                if not all(weights.isfinite().all() for weights in agent.parameters()):
                    raise TrainingError(f"Epoch {epoch} made the weights NaN; lower lr.")
                folder.append_metrics(epoch * len(steps), {"clone/log_likelihood": likelihood})
                if epoch % max(epochs // 10, 1) == 0:
                    log.info("%d/%d epochs  log-likelihood %.4g", epoch, epochs, likelihood)
            state = Learner(agent, config, device, seed=0).state()
            assert state
            checkpoints.save(checkpoints.Checkpoint(config, task.spaces, state, Totals()), folder)
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            folder.write_record(run.model_copy(update={"status": status}))
            tracker.conclude(status)
            tracker.wait(config.run.flush_timeout)
    episodes = len(dataset.episodes)
    return Clone(tracker.run_id, str(folder.path), status, episodes, len(steps), likelihood)


@display.notices()
def evaluate_off_policy(
    run: str, name: str, *, gamma: float, seed: int, tracking_uri: str | None
) -> off_policy.OffPolicyEvaluation:
    checkpoint = open_run(run, tracking_uri)[1]
    dataset, spaces = datasets.read(name), checkpoint.spaces
    spaces.require_same(dataset.spaces, ours="the run", theirs=f"the dataset {name}")
    dataset.require_log_probs()
    memory = checkpoint.config.policy.memory
    steps = Steps.from_episodes(dataset.episodes, spaces, memory, torch.device("cpu"))
    return off_policy.evaluate(checkpoint.agent(), steps, gamma=gamma, seed=seed)

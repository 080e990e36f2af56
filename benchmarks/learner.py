"""The learner's whole update, against a plain torch loop and against bare matrix products.

The plain loop is PPO's minibatch step as most trainers write it, with autograd and
`torch.optim.Adam`, on networks of the same sizes. It is charged for those steps alone, and the bare
products only for those steps' products. The learner is also charged for scoring the replay.
All three are held to one core, but for the last column, in which the learner may use the others.
A sample is one step through both networks. This needs neither Ray nor MLflow.
"""

import argparse
import dataclasses
import itertools
import math
import os
import time
from statistics import fmean, median

import torch
from tables import print_table
from threadpoolctl import threadpool_limits
from torch import nn

from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.learning.devices import choose_device
from dist_pg.learning.learner import Learner
from dist_pg.planning import asking
from dist_pg.planning.targets import resolve
from dist_pg.policies.kernels import as_array, product
from dist_pg.policies.networks import ActorCritic
from dist_pg.sampling.sampler import Assignment, Sampler

CORES = os.sched_getaffinity(0)


def network(*sizes: int) -> nn.Module:
    layers = [(nn.Linear(*pair), nn.Tanh()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


def plain_loop(config, batch, device):
    columns = batch.observation, batch.action, batch.log_prob, batch.reward
    observation, action, old_log_prob, reward = (
        torch.tensor(column, device=device) for column in columns
    )
    sizes, actions = [observation.shape[1], *config.policy.hidden], action.shape[1]
    actor, critic = network(*sizes, actions).to(device), network(*sizes, 1).to(device)
    log_std = torch.zeros(actions, device=device, requires_grad=True)
    parameters = [*actor.parameters(), *critic.parameters(), log_std]
    optimizer = torch.optim.Adam(parameters, lr=1e-5)

    def update() -> None:
        for _ in range(math.ceil(config.learner.passes)):
            for rows in torch.randperm(batch.steps, device=device).split(config.learner.minibatch):
                seen, gain = observation[rows], reward[rows]
                policy = torch.distributions.Normal(actor(seen), log_std.exp(), validate_args=False)
                ratio = (policy.log_prob(action[rows]).sum(1) - old_log_prob[rows]).exp()
                objective = torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
                optimizer.zero_grad()
                ((critic(seen)[:, 0] - gain).square().mean() - objective).backward()
                nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
        log_std.sum().item()  # waits for a GPU

    return update


def bare_products(config, batch, device):
    rows, features = min(config.learner.minibatch, batch.steps), batch.observation.shape[-1]
    work = []
    for outputs in (batch.action.shape[-1], 1):
        sizes = itertools.pairwise([features, *config.policy.hidden, outputs])
        for layer, (fan_in, fan_out) in enumerate(sizes):
            shapes = (rows, fan_in), (fan_in, fan_out), (rows, fan_out)
            inputs, weight, gradient = (torch.randn(shape, device=device) for shape in shapes)
            work += [(inputs, weight, gradient.clone()), (inputs.T, gradient, weight.clone())]
            work += [(gradient, weight.T, inputs.clone())] if layer else []
    work = [[as_array(tensor) for tensor in operands] for operands in work]

    def update() -> None:
        for _ in range(math.ceil(config.learner.passes * batch.steps / rows)):
            for operands in work:
                product(*operands)
        work[0][2].sum().item()  # waits for a GPU

    return update


def seconds(work, cores: set[int] = CORES) -> float:
    os.sched_setaffinity(0, cores)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(settings: dict, rounds: int) -> list[str]:
    settings = {"workers": 0, "learner.passes": 6, "learner.critic_passes": 6} | settings
    config, task = resolve("HalfCheetah-v5", settings)
    device = choose_device(config.device)
    torch.set_num_threads(config.learner.threads)
    threadpool_limits(config.learner.threads, user_api="blas")
    learner = Learner(
        {MAIN_POLICY: ActorCritic(task.spaces, config.policy, seed=0)}, config, device, seed=0
    )
    sampler = Sampler(Assignment.of(config, task), 0)
    batch = sampler.sample(learner.snapshot(), config.fragment).batches[0]

    def update() -> None:
        learner.update([dataclasses.replace(batch, version=learner.version)])

    works = update, plain_loop(config, batch, device), bare_products(config, batch, device)
    warm_up = config.learner.window
    few = set(sorted(CORES)[: config.learner.threads])
    times = [
        [*(seconds(work, few) for work in works), seconds(update)] for _ in range(warm_up + rounds)
    ][warm_up:]
    return [
        "-".join(map(str, config.policy.hidden)),
        f"{batch.steps:,}",
        f"{config.learner.minibatch:,}",
        f"{config.learner.passes * batch.steps / fmean(ours for ours, *_ in times):,.0f}",
        f"{median(ours / plain for ours, plain, *_ in times):.2f}",
        f"{median(bare / ours for ours, _, bare, _ in times):.0%}",
        f"{median(ours / on_all for ours, *_, on_all in times):.2f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--rounds", type=int, default=12)
    arguments = parser.parse_args()
    cases = [
        {"policy.hidden": [64, 64], "sampling.fresh_steps": 2048},
        {"policy.hidden": [256, 128], "sampling.fresh_steps": 4096},
        {"policy.hidden": [512, 256, 128], "sampling.fresh_steps": 4096},
    ]
    if arguments.device == "cuda":
        print(torch.cuda.get_device_name())
        cases.append({"policy.hidden": [256, 128], "sampling.fresh_steps": 131_072})
        cases.append({"policy.hidden": [512, 256, 128], "sampling.fresh_steps": 131_072})
    columns = ["Widths", "Fresh steps", "Minibatch", "Samples/s", "Of the loop's cost"]
    columns += ["Of the bare rate", "Speed-up from idle cores"]
    given = {"device": arguments.device} | asking.parse_assignments(arguments.set)
    rows = [measure(case | given, arguments.rounds) for case in cases]
    print_table(f"learner {arguments.device}", columns, rows)

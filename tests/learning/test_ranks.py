"""Three learners over gloo, among which one learner's batches are divided in every which way."""

import dataclasses
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import torch.distributed

from dist_pg.experience.batch import MAIN_POLICY, grouped
from dist_pg.learning.learner import Learner
from dist_pg.policies.networks import ActorCritic
from dist_pg.process.ranks import ALONE, Ranks
from dist_pg.process.variables import environment
from dist_pg.sampling.sampler import Sampler
from tests.support import CPU, assignment, shake

RANKS = 3
# For each update, the rank that gets each of three batches. At first one has nothing at all.
HOLDERS = [(0, 0, 2), (0, 1, 2), (1, 1, 1), (0, 2, 2)]
BOX = {"env_kwargs": {"continuous": True}}


def entropy_of_real_steps(batch):
    assert batch.observation.abs().sum(1).min() > 0
    return 0.1 * batch.policy.entropy().mean()


CASES = {
    "clip": ("Ragged", BOX),
    "ppo": ("Ragged", {"update": "ppo"}),
    "adam": ("Ragged", BOX | {"update": "adam"}),
    "natural": ("Ragged", BOX | {"update": "natural"}),
    "trpo": ("Ragged", {"update": "trpo"}),
    "optimal baseline": (
        "Ragged",
        {"update": "adam", "estimator": "reward-to-go", "learner.baseline": "optimal"},
    ),
    "timestep baseline": ("Ragged", {"estimator": "reinforce", "learner.baseline": "timestep"}),
    "memory": ("Ragged", BOX | {"policy.memory": 3}),
    "history and a slow policy": ("Ragged", {"policy.history": 2, "learner.slow_policy": 1}),
    "own loss": ("Pendulum-v1", {"learner.extra_loss": f"{__name__}:entropy_of_real_steps"}),
    "search": ("MountainCar-v0", {}),
    "pixels": ("Bars", {}),
    "guides": ("Ragged", BOX | {"guide.steps": 100}),
}


def learner_for(shared, guides, ranks):
    networks = ActorCritic(shared.task.spaces, shared.config.policy, seed=0)
    shake(networks.critic, 0.03)
    return Learner({MAIN_POLICY: networks}, shared.config, CPU, 0, guides, ranks)


def join(own, path):
    torch.set_num_threads(1)
    store = torch.distributed.FileStore(path, RANKS)
    torch.distributed.init_process_group("gloo", store=store, rank=own, world_size=RANKS)


def train_as(own, name, settings, guides, updates):
    learner = learner_for(assignment(name, **settings), guides, Ranks(own, RANKS))
    return [learner.update(batches) for batches in updates], learner.state()


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    path, context = (
        str(tmp_path_factory.mktemp("ranks") / "store"),
        multiprocessing.get_context("spawn"),
    )
    made = [ProcessPoolExecutor(1, context) for _ in range(RANKS)]
    with environment({"GLOO_SOCKET_IFNAME": "lo"}):
        joining = [each.submit(join, own, path) for own, each in enumerate(made)]
    for each in joining:
        each.result(120)
    yield made
    for each in made:
        for process in each._processes.values():  # After a failure, one may wait for another.
            process.kill()
        each.shutdown()


@pytest.mark.parametrize("case", CASES)
def test_several_learners_take_one_learners_steps(processes, case):
    name, settings = CASES[case]
    # Not SOAP, where rounding decides the axes among equal variances.
    settings = settings | {"learner.optimizer": "adam", "learner.minibatch": 40, "gamma": "auto"}
    settings |= {"learner.passes": 2, "learner.critic_passes": 2, "learner.window": 2}
    settings |= {"learner.cg_iterations": 3}  # More would blow up the rounding.
    shared = assignment(name, **settings)
    sampler, first = Sampler(shared, worker=0), learner_for(shared, [], ALONE).snapshot()
    guides = [sampler.sample(first, 5).batches[0] for _ in range(3 * (case == "guides"))]
    alone = learner_for(shared, guides, ALONE)
    start, expected, given = alone.state(), [], []
    for holders in HOLDERS:
        batches = [sampler.sample(alone.snapshot(), 7).batches[0] for _ in holders]
        expected.append(alone.update(grouped(batches)))
        pairs = list(zip(batches, holders, strict=True))
        given.append([[x for x, holder in pairs if holder == own] for own in range(RANKS)])

    answers = [
        process.submit(train_as, own, name, settings, guides, [each[own] for each in given])
        for own, process in enumerate(processes)
    ]
    for answer in answers:
        metrics, state = answer.result(60)
        for found, of_one in zip(metrics, expected, strict=True):
            assert found == pytest.approx(of_one, rel=1e-3, abs=1e-4)
        states = map(dataclasses.asdict, (state, alone.state()))
        torch.testing.assert_close(*states, rtol=1e-3, atol=2e-5)
    weight = "main/networks.actor.mlp.weight.0"
    assert (alone.state().tensors[weight] - start.tensors[weight]).abs().max() > 2e-4

"""The learner on a real GPU, held to the same learner on a CPU and to its own eager steps."""

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import dist_pg
from dist_pg.estimators.table import ESTIMATORS
from dist_pg.learning import cuda, devices
from dist_pg.learning.cloning import clone
from dist_pg.learning.rules import RULES
from dist_pg.spaces import Spaces
from tests.networks import SmallNetwork
from tests.support import assignment, learn, main, newest, parts

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

GPU = torch.device("cuda")
CONTINUOUS = {"env_kwargs": {"continuous": True}}
# Where variances are equal, rounding decides SOAP's axes.
ADAM = {"learner.optimizer": "adam"}
MIXED = Spaces(
    Dict(position=Box(-1, 1, (3,)), kind=Discrete(3), wind=Box(-1, 1, (2,))),
    Dict(push=Box(-1, 1, (2,)), tool=MultiDiscrete([2, 3]), lights=MultiBinary(2)),
)
ON_MIXED = {"env_kwargs": {"spaces": MIXED.to_json()}}
GRAPHED = {
    "discrete": ("Ragged", {}),
    "continuous": ("Ragged", CONTINUOUS),
    "ppo": ("Ragged", {"update": "ppo", **CONTINUOUS}),
    "penalties": (
        "Ragged",
        {"learner.exploration": 2, "learner.mean_penalty": 1, **CONTINUOUS},
    ),
    "state-dependent std": (
        "Ragged",
        {"policy.std": "state-dependent", "learner.entropy_bonus": 0.1, **CONTINUOUS},
    ),
    "silu": ("Ragged", {"policy.activation": "silu"}),
    "elu": ("Ragged", {"policy.activation": "elu"}),
    "masks": ("Masked", {"env_kwargs": {"custom": "observation"}, "learner.entropy_bonus": 0.1}),
    "mixed spaces": (
        "AnySpaces",
        {"learner.entropy_bonus": 0.1, "learner.exploration": 1, **ON_MIXED},
    ),
    "a further term": ("Ragged", {"learner.slow_policy": 1, **CONTINUOUS}),
    "cnn": ("Bars", {"lr": 1e-4}),
    "privileged critic": ("AnySpaces", {"policy.critic_only": ["wind"], **ON_MIXED}),
}
OWN_CODE = {
    "network": ("Ragged", {"policy.network": SmallNetwork}),
    "loss": ("Ragged", {"learner.extra_loss": lambda batch: batch.policy.entropy().mean()}),
}
PIXELS = {
    f"pixels, shared: {shared}": ("Bars", {"policy.shared_encoder": shared, "lr": 1e-4})
    for shared in (False, True)
}


def learn_alike(first, second, sampler, updates, **tolerances):
    for _ in range(updates):
        batch = sampler.sample(first.snapshot(), 16).batches[0]
        first.update([batch])
        second.update([batch])
    weights = (learner.state().part("networks") for learner in (second, first))
    torch.testing.assert_close(*weights, **tolerances)


def learns_what_the_cpu_learns(env, settings):
    (here, sampler), (on_gpu, _) = (
        parts(env, device, **ADAM, **settings) for device in (torch.device("cpu"), GPU)
    )
    learn_alike(here, on_gpu, sampler, 3, rtol=1e-2, atol=2e-3)
    assert all(x.reward.is_cuda for [x] in main(on_gpu).replay.usable(on_gpu.version, 9))


@pytest.mark.parametrize("update", RULES)
@pytest.mark.parametrize("memory", [0, 3])
def test_each_rule_learns_what_it_does_on_a_cpu(update, memory):
    learns_what_the_cpu_learns("Ragged", {"policy.memory": memory, "update": update, **CONTINUOUS})


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_each_estimator_learns_what_it_does_on_a_cpu(estimator):
    learns_what_the_cpu_learns("Ragged", {"estimator": estimator})


@pytest.mark.parametrize("case", GRAPHED | OWN_CODE | PIXELS)
def test_each_kind_of_policy_learns_what_it_does_on_a_cpu(case):
    learns_what_the_cpu_learns(*(GRAPHED | OWN_CODE | PIXELS)[case])


def test_a_replayed_soap_step_is_the_eager_one(caplog):
    """float32 holds these learning rates exactly, so the two have the same axes too."""
    settings = {"lr": 2**-10, "learner.critic_lr": 2**-8, "learner.schedule": "constant"}
    settings |= {"learner.minibatch": 16, "learner.lag_tolerance": "inf", **CONTINUOUS}
    (eager, sampler), (graphed, _) = (
        parts("Ragged", GPU, **settings, **{"learner.cuda_graphs": on}) for on in (False, True)
    )
    learn_alike(eager, graphed, sampler, 5, rtol=1e-3, atol=1e-5)
    assert not caplog.messages


def test_a_callers_tf32_is_off_during_an_update_and_back_after_it():
    torch.set_float32_matmul_precision("high")
    try:
        learner, sampler = parts("Pendulum-v1", GPU, **{"learner.window": 1, "lr": 0.01})
        for _ in range(3):
            metrics = learner.update(sampler.sample(learner.snapshot(), 16).batches)
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert abs(metrics["policy/kl_to_behavior"]) < 1e-10


@pytest.mark.parametrize("case", GRAPHED)
def test_one_graph_for_each_network_takes_the_eager_steps(case, monkeypatch, caplog):
    captures, capture = [], cuda.run_and_capture
    monkeypatch.setattr(cuda, "run_and_capture", lambda work: captures.append(1) or capture(work))
    env, settings = GRAPHED[case]
    settings = settings | ADAM | {"learner.minibatch": 16, "steps": 64 * 6}
    (eager, sampler), (graphed, _) = (
        parts(env, GPU, **settings, **{"learner.cuda_graphs": on}) for on in (False, True)
    )
    learn_alike(eager, graphed, sampler, 5, rtol=1e-3, atol=1e-5)
    assert len(captures) == 2
    assert not caplog.messages


def test_a_capture_that_cuda_refuses_costs_one_warning_and_no_step(monkeypatch, caplog):
    def reads_from_the_device(work, capture=cuda.run_and_capture):
        return capture(lambda: (work(), torch.ones((), device=GPU).item()))

    monkeypatch.setattr(cuda, "run_and_capture", reads_from_the_device)
    (eager, sampler), (refused, _) = (
        parts("Ragged", GPU, **ADAM, **{"learner.cuda_graphs": on}) for on in (False, True)
    )
    learn_alike(eager, refused, sampler, 3, rtol=1e-3, atol=1e-5)
    assert ["goes on without them" in text for text in caplog.messages] == [True]
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.nn.functional.dropout(torch.ones(1000, device=GPU)).min() == 0


class Recurrent(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.lstm = torch.nn.LSTM(1, 4, batch_first=True)

    def forward(self, inputs):
        return self.lstm(inputs.flatten(1)[..., None])[0][:, -1]


@pytest.mark.parametrize(("env", "network"), [("Bars", None), ("Ragged", Recurrent)])
def test_a_cnn_or_an_lstm_trains_and_gives_its_own_steps_the_ratio_1(env, network):
    learner, sampler = parts(env, GPU, **{"policy.network": network, "learner.window": 1})
    for _ in range(3):
        metrics = learner.update([sampler.sample(learner.snapshot(), 16).batches[0]])
    assert abs(metrics["policy/kl_to_behavior"]) < 1e-8


@pytest.mark.parametrize("memory", [0, 3])
def test_a_clone_is_as_likely_as_on_a_cpu(memory):
    def likelihoods(device):
        learner, sampler = parts("Ragged", device, lr=0.01, policy={"memory": memory}, **CONTINUOUS)
        steps = cuda.batch_on(device, sampler.sample(learner.snapshot(), 64).batches[0])
        return list(clone(main(learner).networks, steps, learner.config, epochs=3, seed=0))

    assert likelihoods(GPU) == pytest.approx(likelihoods(torch.device("cpu")), rel=1e-2)


def test_a_simulator_may_keep_its_tensors_on_the_gpu():
    pytest.importorskip("pettingzoo")  # tests.simulators imports it

    def batch(device):
        options = {"device": device, "final_key": "final_obs"}
        learner, sampler = parts("tests.simulators:TensorClocks", env_kwargs=options)
        return sampler.sample(learner.snapshot(), 8).batches[0].columns()

    torch.testing.assert_close(batch("cuda"), batch("cpu"))


def test_auto_takes_the_gpu_for_a_wide_network():
    sizes = {"sampling.fresh_steps": 8192, "learner.minibatch": 2048}
    shared = assignment("Ragged", device="auto", **sizes, **{"policy.hidden": [512, 512]})
    assert devices.fastest_device(shared.config, shared.task.spaces) == GPU


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_device(first, second):
    begun = learn("Ragged", steps=256, device=first, **CONTINUOUS)
    before = newest(begun.run_dir).state
    resumed = dist_pg.resume(begun.run_dir, steps=512, device=second)
    after = newest(resumed.run_dir).state
    assert (begun.device, resumed.device) == (first, second)
    assert after.part("optimizer.actor")["count"] == 2 * before.part("optimizer.actor")["count"]


def test_a_short_training_on_the_gpu_learns():
    result = dist_pg.train(
        "CartPole-v1",
        steps=60_000,
        workers=0,
        device="cuda",
        tracking_uri="none",
        run={"log_model": False},
    )
    assert result.device == "cuda"
    assert result.evaluation_return > 300

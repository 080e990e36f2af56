"""The CUDA path without a GPU. On torch's `meta` device any read by the host fails."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from dist_pg.commands import check
from dist_pg.learning import cuda, devices
from dist_pg.learning.eigenbasis import Eigenbasis
from dist_pg.learning.exploration import Exploration
from dist_pg.learning.graphs import CHECKED_UPDATES
from dist_pg.learning.horizon import Horizon
from dist_pg.learning.learner import Learner
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.reward_size import RewardSize
from dist_pg.learning.rules import RULES
from dist_pg.policies import kernels
from tests.support import CPU, SMALL, assignment, main, parts


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("memory", [0, 3])
def test_scoring_and_the_minibatch_loops_never_read_from_the_device(
    continuous, memory, monkeypatch
):
    steps, step = [], Optimizer.step
    monkeypatch.setattr(Optimizer, "step", lambda *arguments: steps.append(step(*arguments)))
    # The controllers read, a few times in each update.
    for controller in RewardSize, Exploration, Horizon:
        monkeypatch.setattr(controller, "follow", lambda *arguments, **named: False)
    monkeypatch.setattr(Horizon, "_follow_time_limit", lambda *arguments: None)
    settings = {"env_kwargs": {"continuous": continuous}, "policy": {"memory": memory}}
    settings |= {"gamma": 0.99, "learner": {"passes": 3, "critic_passes": 2}}
    on_cpu, sampler = parts("Ragged", **settings)
    batch = sampler.sample(on_cpu.snapshot(), 4).batches[0]
    # Moving a module to `meta` replaces its parameters, so the networks are built there.
    with torch.device("meta"):
        learner, _ = parts("Ragged", torch.device("meta"), **settings)
    with torch.no_grad():
        fresh = [cuda.batch_on(learner.device, batch)]
        prepared = main(learner).prepare(fresh, learner.config, version=0, env_steps=0)
        RULES["clip"](prepared.update)
        main(learner)._train_critic(prepared)
    assert len(steps) == 3 + 2
    with pytest.raises(RuntimeError, match="meta"):
        prepared.update.scored.weight.sum().item()


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it repeats kernels on the same memory, and none of the Python."""

    def __init__(self):
        super().__init__()
        self.kernels, self.overwritten = [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        named = dict(zip((each.name for each in kernel._schema.arguments), args, strict=False))
        for each in kernel._schema.arguments:
            if each.alias_info and each.alias_info.is_write:
                written = tree_leaves((named | kwargs)[each.name])
                self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in written]
        result = kernel(*args, **kwargs)
        assert all(each is None or torch.is_tensor(each) for each in tree_leaves(result))
        if not kernel.is_view:
            self.kernels.append((kernel, args, kwargs, result))
        return result

    @classmethod
    def run_and_capture(cls, work):
        work()
        with cls() as tape:
            work()
        for tensor, before in reversed(tape.overwritten):
            tensor.data.copy_(before)
        return tape.replay

    def replay(self):
        for kernel, args, kwargs, result in self.kernels:
            args, kwargs = tree_map(lambda x: x.data if torch.is_tensor(x) else x, (args, kwargs))
            again = kernel(*args, **kwargs)
            for kept, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if kept is not None:
                    kept.data.copy_(new)


def eager_and_taped(
    monkeypatch, capture=Tape.run_and_capture, later=None, env="Ragged", **settings
):
    """Two learners agree, also once their settings change `later`. Returns the captures."""
    captures = []
    monkeypatch.setattr(cuda, "run_and_capture", lambda work: captures.append(1) or capture(work))
    monkeypatch.setattr(kernels, "uses_numpy", lambda tensor: False)  # as on a GPU
    # SOAP's axes would show that a graph's learning rate is rounded to float32.
    settings = {"learner.minibatch": 16, "learner.optimizer": "adam", "steps": 64 * 6} | settings
    (eager, sampler), (taped, _) = (parts(env, **settings) for _ in range(2))
    main(taped).use_graphs()
    for number in range(5):
        if number == 3 and later:
            eager.config = taped.config = eager.config.changed(**later)
        batch = sampler.sample(eager.snapshot(), 16).batches[0]
        assert taped.update([batch]) == pytest.approx(eager.update([batch]), rel=1e-2, abs=1e-4)
    torch.testing.assert_close(taped.state().tensors, eager.state().tensors, rtol=1e-3, atol=1e-5)
    return len(captures)


@pytest.mark.parametrize(
    ("continuous", "activation"), [(False, "tanh"), (True, "elu"), (True, "silu"), (False, "relu")]
)
def test_one_capture_serves_a_growing_replay_and_a_falling_learning_rate(
    continuous, activation, monkeypatch, caplog
):
    settings = {"env_kwargs": {"continuous": continuous}, "policy.activation": activation}
    settings |= {"learner.mean_penalty": float(continuous)}
    assert eager_and_taped(monkeypatch, **settings) == 2  # the actor's and the critic's
    assert not caplog.messages


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "Bars", "lr": 1e-4, "learner.window": 2},
        {"learner.slow_policy": 1},  # It reads a column just as a teacher does.
        {"learner.slow_policy": 1, "env_kwargs": {"continuous": True}, "policy.history": 2},
    ],
)
def test_one_capture_serves_a_cnn_or_a_further_term(settings, monkeypatch, caplog):
    assert eager_and_taped(monkeypatch, later={"learner.passes": 2}, **settings) == 2
    assert not caplog.messages


def test_a_replayed_soap_step_is_the_eager_one_where_float32_holds_the_learning_rate(monkeypatch):
    rates = {"lr": 2**-10, "learner.critic_lr": 2**-8, "learner.schedule": "constant"}
    assert eager_and_taped(monkeypatch, **rates, **{"learner.optimizer": "soap"}) == 2


def test_more_reuse_needs_no_new_capture(monkeypatch):
    later = {"learner.exploration": 3, "learner.passes": 8, "learner.window": 8}
    assert eager_and_taped(monkeypatch, later=later, env_kwargs={"continuous": True}) == 2


def test_a_change_of_the_bonus_reaches_a_graph(monkeypatch, caplog):
    later = {"learner.entropy_bonus": 0.5}
    assert eager_and_taped(monkeypatch, later=later, **{"learner.entropy_bonus": 0.1}) == 3
    assert not caplog.messages


def test_a_graph_that_is_captured_anew_is_checked_anew(monkeypatch, caplog):
    captures = iter([Tape.run_and_capture, Tape.run_and_capture, replays_nothing])
    later = {"learner.entropy_bonus": 0.5}
    assert eager_and_taped(monkeypatch, lambda work: next(captures)(work), later) == 3
    assert ["goes on without them" in text for text in caplog.messages] == [True]


def cannot_capture(work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


def replays_nothing(work):
    work()
    return lambda: None


@pytest.mark.parametrize("capture", [cannot_capture, replays_nothing])
def test_a_graph_that_fails_costs_one_warning_and_no_step(capture, monkeypatch, caplog):
    assert eager_and_taped(monkeypatch, capture) == 1
    assert ["goes on without them" in text for text in caplog.messages] == [True]


def test_orthogonal_iteration_finds_the_axes_that_a_decomposition_does():
    gradient = torch.randn(4, 9, generator=torch.Generator().manual_seed(0))
    exact, iterated = Eigenbasis(gradient, 4), Eigenbasis(gradient, 4)
    exact.observe(), iterated.observe()
    exact.renew(exactly=True)
    for _ in range(100):
        iterated.renew(exactly=False)
    overlap = exact.state()["axes.0"].T @ iterated.state()["axes.0"]
    torch.testing.assert_close(overlap.abs(), torch.eye(4), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("on_gpu", "chosen", "said"),
    [(0.001, "cuda", "takes cuda"), (9.0, "cpu", "takes cpu"), (None, "cpu", "The GPU fails")],
)
def test_auto_takes_the_faster_device_and_says_so(on_gpu, chosen, said, monkeypatch, caplog):
    def seconds(config, spaces, device, real=devices.seconds_per_update):
        if device.type == "cpu":
            return real(config, spaces, device) + 0.01
        if on_gpu is None:
            raise RuntimeError("no kernel image is available")
        return on_gpu

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "seconds_per_update", seconds)
    shared = assignment("Bars", device="auto", **{"learner.extra_loss": lambda batch: 1 / 0})
    with caplog.at_level("INFO"):
        assert devices.fastest_device(shared.config, shared.task.spaces).type == chosen
    assert said in caplog.text


def updates_cost(monkeypatch, module, *seconds):
    """On `module`'s clock, updates take these times, the last for ever. Returns their configs."""
    clock, configs = [0.0], []

    def update(learner, batches):
        clock[0] += seconds[min(len(configs), len(seconds) - 1)]
        configs.append(learner.config)

    monkeypatch.setattr(Learner, "update", update)
    monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    return configs


@pytest.mark.parametrize(
    ("seconds", "counted", "updates"),
    [([0.125, 0.25, 0.375, 0.5], 0.5, 7), ([0.5, 2.0], 2.0, 2)],
    ids=["the replay fills", "the CPU is plainly slow"],
)
def test_the_trial_counts_a_full_replay_or_ends_early(seconds, counted, updates, monkeypatch):
    configs = updates_cost(monkeypatch, devices, *seconds)
    shared = assignment("Bars", **{"learner.window": 4})
    assert devices.seconds_per_update(shared.config, shared.task.spaces, CPU) == counted
    assert len(configs) == updates


@pytest.mark.parametrize("extra_loss", [None, lambda batch: 1 / 0])
def test_the_trial_has_graphs_only_if_the_run_will(extra_loss, monkeypatch):
    configs = updates_cost(monkeypatch, devices, 0.5)
    shared = assignment("Bars", **{"learner.extra_loss": extra_loss})
    devices.seconds_per_update(shared.config, shared.task.spaces, CPU)
    assert {config.learner.cuda_graphs for config in configs} == {extra_loss is None}


def test_check_does_not_count_a_gpus_captures_as_the_cost_of_learning(monkeypatch):
    learner, sampler = parts("Bars")
    delivery = sampler.sample(learner.snapshot(), 16)
    learner.device_type = "cuda"
    updates_cost(monkeypatch, check, *[8.0] * CHECKED_UPDATES, 0.5)
    seconds = check._learning_seconds_per_step(learner, delivery)
    assert seconds == 0.5 / SMALL["sampling.fresh_steps"]


def precisions():
    cudnn = torch.backends.cudnn
    return [each.fp32_precision for each in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn)]


@pytest.mark.parametrize("callers", ["tf32", "ieee"])
def test_products_are_in_full_precision_only_during_an_update(callers, request):
    conv = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    conv.fp32_precision = callers
    before = precisions()
    with cuda.full_precision(torch.device("cuda")):
        assert precisions() == ["ieee"] * 3
    assert precisions() == before


def test_a_users_network_may_set_cudnns_flags_during_an_update():
    with cuda.full_precision(torch.device("cuda")):
        assert not torch.backends.cudnn.allow_tf32
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
    assert torch.backends.cudnn.allow_tf32


def test_the_gpu_tests_and_a_training_need_neither_ray_nor_mlflow():
    script = (
        "import sys; sys.modules.update(ray=None, mlflow=None);"
        "import tests.conftest, tests.learning.test_gpu, tests.support as support;"
        "print(support.learn('CartPole-v1', steps=64).status)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "FINISHED\n", done.stderr

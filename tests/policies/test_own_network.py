"""A user's network is trained, saved and loaded whole, or it is refused."""

import copy
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import dist_pg
from dist_pg.storage.served_policy import ServedPolicy
from dist_pg.tracking import model_code
from tests.support import learn, main, newest, parts


def network(prepare, forward):
    """A linear layer that starts at zero, behind whatever the two functions add."""

    class Network(nn.Module):
        def __init__(self, shape):
            super().__init__()
            self.last = nn.Linear(2, 3, bias=False)
            nn.init.zeros_(self.last.weight)
            prepare(self)

        def forward(self, inputs):
            return self.last(forward(self, inputs))

    return Network


def holding(make):
    return lambda module: setattr(module, "part", make())


def counted(module, inputs):
    module.part += 1
    return inputs * module.part


def frozen():
    return nn.Linear(2, 2).requires_grad_(False)


FAULTS = {
    "list": (holding(lambda: [nn.Linear(2, 2)]), lambda m, x: m.part[0](x), "nn.ModuleList"),
    "dict": (holding(lambda: {0: nn.Linear(2, 2)}), lambda m, x: m.part[0](x), "not register"),
    "tensor": (holding(lambda: torch.ones(2).requires_grad_()), lambda m, x: x * m.part, "not reg"),
    "frozen list": (holding(lambda: [frozen()]), lambda m, x: m.part[0](x), "state_dict"),
    "projection": (holding(lambda: torch.randn(2, 2)), lambda m, x: x @ m.part, "state_dict"),
    "numpy": (holding(np.random.rand), lambda m, x: x * m.part, "state_dict"),
    "passing buffer": (
        holding(lambda: nn.Buffer(torch.randn(2), persistent=False)),
        lambda m, x: x * m.part,
        "as persistent",
    ),
    "changing buffer": (holding(lambda: nn.Buffer(torch.ones(()))), counted, "changes its part"),
    "counter": (holding(int), counted, "no state"),
    "dropout": (holding(int), lambda m, x: nn.functional.dropout(x), "no noise or dropout"),
    "batch mean": (holding(int), lambda m, x: x - x.mean(0), "mixes the rows"),
    "rows as time": (holding(lambda: nn.LSTM(2, 2)), lambda m, x: m.part(x)[0], "mixes the rows"),
    "detach": (holding(lambda: nn.Linear(2, 2)), lambda m, x: m.part(x).detach(), "part.weight"),
    "bfloat16": (holding(lambda: nn.Buffer(torch.ones(2).bfloat16())), lambda m, x: x, "saved"),
    "huge": (holding(lambda: nn.Linear(40_000, 30_000)), lambda m, x: x, "limit of 1,000,000,000"),
}
HARMLESS = {
    "list without weights": (holding(lambda: [nn.ReLU(inplace=True)]), lambda m, x: m.part[0](x)),
    "constant": (holding(lambda: torch.tensor([1.0, 2.0])), lambda m, x: x * m.part),
    "random buffer": (holding(lambda: nn.Buffer(torch.randn(2))), lambda m, x: x * m.part),
    "frozen layer": (holding(frozen), lambda m, x: m.part(x)),
    "head for a loss": (holding(lambda: nn.Linear(3, 1)), lambda m, x: x),
    "lazy layer": (holding(lambda: nn.LazyLinear(2)), lambda m, x: m.part(x)),
    "batch norm": (holding(lambda: nn.BatchNorm1d(2)), lambda m, x: m.part(x)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_what_would_not_be_trained_saved_or_sent_is_refused_before_a_run_exists(fault):
    *habit, message = FAULTS[fault]
    with pytest.raises(dist_pg.InputError, match=message):
        learn("Ragged", out="run", policy={"network": network(*habit)})
    assert not Path("run").exists()


@pytest.mark.parametrize("habit", HARMLESS)
def test_a_harmless_habit_trains_and_loads_as_it_was(habit):
    seen, copies = [0.3, -0.7], []
    result = learn(
        "Ragged",
        steps=128,
        env_kwargs={"continuous": True},
        policy={"network": network(*HARMLESS[habit])},
        callbacks=[lambda run: copies.append(run.policy())],
    )
    np.testing.assert_array_equal(dist_pg.load(result).act(seen), copies[-1].act(seen))


def test_a_worker_whose_copy_computes_something_else_says_so():
    gain = [1]
    own = network(lambda m: nn.init.ones_(m.last.weight), lambda m, x: x * gain[0])
    learner, sampler = parts("Ragged", policy={"network": own})
    snapshot, gain[0] = learner.snapshot(), 2
    with pytest.raises(dist_pg.InputError, match="gives other outputs"):
        sampler.sample(snapshot, 1)
    twin = copy.deepcopy(main(learner).networks)
    state, gain[0] = twin.state_dict(), 3
    with pytest.raises(dist_pg.InputError, match="gives other outputs"):
        twin.load_state_dict(state)


OWN_NET = """
import torch
from own_parts import activate

class Net(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], {width})

    def forward(self, inputs):
        return activate(super().forward(inputs))
"""
SEEN = np.float32([[0.6, 0.8, 4.0]])


def forget_modules():
    for name in ("own_net", "own_parts"):
        sys.modules.pop(name, None)


@pytest.fixture
def project(monkeypatch):
    """Trains in a folder as a program of its own would, and gives the run and its action."""
    top, path = Path.cwd(), list(sys.path)

    def train(activation):
        (folder := top / activation).mkdir()
        (folder / "own_net.py").write_text(OWN_NET.format(width=8))
        (folder / "own_parts.py").write_text(f"from torch import {activation} as activate")
        monkeypatch.chdir(folder)
        run = learn("Pendulum-v1", steps=128, out="run", policy={"network": "own_net:Net"})
        action = dist_pg.load(run).act_batch(SEEN)
        model_code.write_zip("own_net:Net", [str(folder)], folder / "run/checkpoints/code.zip")
        forget_modules()
        sys.path[:] = path
        monkeypatch.chdir(top)
        return folder, action

    yield train
    forget_modules()
    sys.path[:] = path


def test_two_runs_with_modules_of_one_name_each_keep_their_own_code(project):
    runs = [project(activation) for activation in ("relu", "tanh")]
    for folder, action in runs:
        np.testing.assert_array_equal(dist_pg.load(folder / "run").act_batch(SEEN), action)
    assert dist_pg.evaluate(runs[1][0] / "run", 1).length_mean == 200
    programs_own = importlib.import_module("own_parts")
    for folder, action in runs:
        for source in folder.glob("*.py"):
            source.unlink()
        model = ServedPolicy(max(folder.glob("run/checkpoints/step-*")))
        np.testing.assert_array_equal(model.predict(SEEN), action)
    assert sys.modules["own_parts"] is programs_own and programs_own.activate is torch.relu


def test_changed_code_is_refused_unless_it_computes_the_same_or_starts_a_new_run(project):
    folder, action = project("relu")
    run = folder / "run"

    def edit(file, text):
        (folder / file).write_text(text)
        forget_modules()

    edit("own_parts.py", "def activate(values):\n    return values.clamp(min=0)")
    np.testing.assert_array_equal(dist_pg.load(run).act_batch(SEEN), action)
    edit("own_parts.py", "from torch.nn.functional import leaky_relu as activate")
    for use in (dist_pg.load, dist_pg.evaluate, lambda run: dist_pg.resume(run, steps=256)):
        with pytest.raises(dist_pg.InputError, match="own_net:Net gives other outputs"):
            use(run)
    heir = learn("Pendulum-v1", steps=64, lr=0, init_from=str(run))
    name = "actor.encoder.network.weight"
    assert torch.equal(*(newest(x).state.part("networks")[name] for x in (run, heir.run_dir)))
    edit("own_net.py", OWN_NET.format(width=9))
    with pytest.raises(dist_pg.InputError, match="own_net:Net"):
        dist_pg.load(run)

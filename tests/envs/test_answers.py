"""Whatever an environment gives is either understood, or refused in one line with the fix."""

import enum
import socket
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import dist_pg
from dist_pg.envs import finding
from dist_pg.process import user_code
from dist_pg.storage import checkpoints
from dist_pg.storage.served_policy import ServedPolicy
from tests.support import SMALL, TAXI, flags, learn, metrics, newest
from tests.toys import Toy


class Giving(Toy):
    """Answers as `ANSWERS[case]` says, and otherwise well."""

    observation_space = Box(0, 9, (2, 3))

    def __init__(self, case):
        self.given = ANSWERS[case]

    def reset(self, *, seed=None, options=None):
        return self.given.get("reset", (np.ones((2, 3)), {}))

    def step(self, action):
        parts = {
            "observation": np.ones((2, 3)),
            "reward": 1.0,
            "end": True,
            "cut": False,
            "info": {},
        }
        return self.given.get("step", tuple((parts | self.given).get(name) for name in parts))


ANSWERS = {
    "four values": {"step": (np.ones((2, 3)), 1.0, True, {})},
    "bare reset": {"reset": np.ones((2, 3))},
    "no return": {"step": None},
    "transposed": {"observation": np.ones((3, 2))},
    "no reward": {"reward": None},
    "two rewards": {"reward": np.ones(2)},
    "two ends": {"end": np.ones(2, bool)},
    "tensors": {
        "observation": torch.ones(1, 2, 3, requires_grad=True),
        "reward": torch.ones(1, requires_grad=True),
        "end": torch.tensor(True),
        "info": {"tensor": torch.tensor(3.0)},
    },
}


@pytest.mark.parametrize("limit", [{}, {"max_episode_steps": 5}], ids=["bare", "wrapped"])
@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("four values", "old Gym's interface"),
        ("bare reset", "old Gym's interface"),
        ("no return", "step returns"),
        ("transposed", r"has shape \(3, 2\), not \(2, 3\)"),
        ("no reward", "reward is None"),
        ("two rewards", r"reward is array\(\[1., 1.\]\)"),
        ("two ends", "terminated is array"),
    ],
)
def test_train_and_check_name_a_fault_in_the_same_words(command, case, message, limit):
    kwargs = {"case": case} | limit
    with pytest.raises(dist_pg.InputError, match=message) as caught:
        learn(Giving, env_kwargs=kwargs)
    checked = command("check", user_code.name_of(Giving), *flags({"env_kwargs": kwargs}), "--json")
    assert checked.status == 2
    assert checked.json["faults"][0].startswith(str(caught.value))


class NoSeed(Toy):
    def reset(self):
        return self.observe()


def test_a_reset_that_takes_no_seed_is_old_gyms():
    with pytest.raises(dist_pg.InputError, match="old Gym's interface"):
        learn(NoSeed)


def test_tensors_are_numbers_too(tmp_path):
    result = learn(Giving, env_kwargs={"case": "tensors"}, steps=64)
    assert (result.return_mean, metrics(result.run_dir)[-1]["info/tensor"]) == (1, 3)
    checkpoints.write(newest(result.run_dir), tmp_path / "policy")
    for act in (dist_pg.load(result).act, ServedPolicy(tmp_path / "policy").predict):
        with pytest.raises(dist_pg.InputError, match=r"(?=.*\(3, 2\))(?=.*\(2, 3\))"):
            act(np.ones((3, 2)))


class Succeeding(Toy):
    def step(self, action):
        self.age += 1
        return self.observe(), 0.0, self.age == 4, False, {"is_success": self.age == 4}


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_success_is_reported_at_an_episodes_end(mode):
    def vector(num_envs):
        return gymnasium.vector.SyncVectorEnv([Succeeding] * num_envs, autoreset_mode=mode)

    row = metrics(learn(vector if mode else Succeeding, steps=64).run_dir)[-1]
    assert (row["episode/success"], row["info/is_success"]) == (1, 0.25)


def test_one_object_cannot_be_many_environments():
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(dist_pg.InputError, match="a new one at each call"):
        learn(lambda: env)


class OnePort(Toy):
    def __init__(self, port):
        self.server = socket.create_server(("127.0.0.1", port))

    def close(self):
        self.server.close()


def test_a_simulator_that_owns_a_port_is_told_of_index_and_is_closed(command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        kwargs = {"port": free.getsockname()[1]}
    checked = command("check", user_code.name_of(OnePort), *flags({"env_kwargs": kwargs}), "--json")
    assert "parameter `index`" in checked.json["faults"][0]
    with pytest.raises(dist_pg.InputError, match=r"sampling\.envs_per_worker=1"):
        learn(OnePort, env_kwargs=kwargs)
    assert learn(OnePort, env_kwargs=kwargs, steps=64, **{"sampling.envs_per_worker": 1}).updates


def test_the_users_own_exception_in_a_constructor_shows_its_line(command):
    Path("fussy.py").write_text("def make(size=0):\n    assert size > 3\n")
    done = command("train", "fussy:make")
    assert (done.status, "assert size > 3" in done.err) == (2, True)
    assert "Traceback" not in command("train", "CartPole-v1", "--set=env_kwargs.size=1").err


class Leaving(Toy):
    def act(self, action):
        raise SystemExit(0)


def many_leaving(num_envs):
    return gymnasium.vector.SyncVectorEnv([Leaving] * num_envs)


@pytest.mark.parametrize("env", [Leaving, many_leaving])
def test_an_environment_that_exits_fails_the_run_and_the_log_says_why(command, env):
    settings = flags(SMALL)
    done = command("train", user_code.name_of(env), *settings, "--out=run", "--tracking-uri=none")
    assert done.status == 1
    assert "called sys.exit(0)" in done.err and "sys.exit(0)" in Path("run/log.txt").read_text()


class Keyed(Toy):
    def __init__(self, keys):
        self.keys, self.observation_space = keys, Dict(dict.fromkeys(keys, Discrete(2)))

    def observe(self):
        return dict.fromkeys(self.keys, 1)

    def act(self, action):
        return 1.0, True


@pytest.mark.parametrize("keys", [[(0, 1), (1, 0)], list(np.arange(2)), [2, 10]], ids=str)
def test_keys_that_are_no_text_are_stored_as_they_are(keys):
    result = learn(lambda: Keyed(keys), steps=64)
    assert list(newest(result.run_dir).spaces.observation) == keys
    assert dist_pg.load(result).act(dict.fromkeys(keys, 1)) in (0, 1)


def test_a_key_that_cannot_be_stored_is_refused_before_training():
    with pytest.raises(dist_pg.InputError, match="which a checkpoint cannot hold"):
        learn(lambda: Keyed([enum.Enum("Side", "LEFT").LEFT]))


class Forbidding(Toy):
    """The return is the share of forbidden actions."""

    observation_space = Dict(observation=Box(0, 1, (1,)), action_mask=MultiBinary(3))
    action_space = Discrete(3)

    def __init__(self, allowed=2):
        self.allowed = allowed

    def observe(self):
        self.mask = self.np_random.permutation(np.int8(np.arange(3) < self.allowed))
        return {"observation": np.float32([0]), "action_mask": self.mask}

    def act(self, action):
        return float(not self.mask[action]), self.age == 3


def test_of_stacked_masks_the_newest_is_obeyed(capfd):
    wrappers = [{"FrameStackObservation": {"stack_size": 4}}]
    assert learn(Forbidding, wrappers=wrappers, steps=256).return_mean == 0
    assert "warning" not in capfd.readouterr().err


def test_a_mask_that_forbids_everything_gets_one_warning(command, capfd):
    settings, message = {"env_kwargs": {"allowed": 0}}, "forbids every value"
    learn(Forbidding, steps=256, **settings)
    assert capfd.readouterr().err.count(message) == 1
    checked = command("check", user_code.name_of(Forbidding), *flags(settings), "--json")
    assert sum(message in warning for warning in checked.json["warnings"]) == 1


def many_flattened(num_envs):
    makers = [lambda: gymnasium.wrappers.FlattenObservation(Forbidding())] * num_envs
    return gymnasium.vector.SyncVectorEnv(makers)


@pytest.mark.parametrize(
    ("env", "wrappers"), [(Forbidding, ["FlattenObservation"]), (many_flattened, [])]
)
def test_a_wrapper_that_hides_a_mask_is_refused_unless_masks_are_off(env, wrappers):
    with pytest.raises(dist_pg.InputError, match="FlattenObservation hides the observation's"):
        learn(env, wrappers=wrappers)
    assert learn(env, wrappers=wrappers, action_mask="none", steps=64).return_mean > 0


class Tight(gymnasium.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {}


def test_so_is_one_that_drops_the_mask_from_the_info():
    with pytest.raises(dist_pg.InputError, match="Tight hides the info's action_mask"):
        learn("Masked", env_kwargs={"custom": "info"}, wrappers=[Tight])


class OnlyLeft(gymnasium.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {"action_mask": np.int8([1, 0, 0, 0])}

    def step(self, action):
        observation, _, *ends, _ = self.env.step(action)
        return observation, float(action != 0), *ends, {"action_mask": np.int8([1, 0, 0, 0])}


def test_a_mask_that_a_wrapper_gives_one_of_gymnasiums_tasks_holds_and_taxis_own_does_not():
    assert learn("FrozenLake-v1", wrappers=[OnlyLeft], steps=1024).return_mean == 0
    assert finding.find(TAXI, {}).spaces.mask is None


class Adapter(Toy):
    """Around a simulator whose spaces are methods, as gymnax's are."""

    def __init__(self):
        self.env = SimpleNamespace(step=None, observation_space=lambda parameters: None)


def test_a_simulator_of_any_kind_may_lie_within_an_environment():
    assert finding.find(user_code.name_of(Adapter), {}).spaces.mask is None


class MaskedLate(Toy):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.int8([1, 0])}


def test_a_mask_that_the_reset_did_not_show_is_not_passed_over():
    with pytest.raises(dist_pg.InputError, match="at each reset and each step"):
        learn(MaskedLate, steps=64)


class MaskedByChoice(Toy):
    action_space = MultiDiscrete([2, 3])

    def action_masks(self):
        return [np.array([True, True]), np.array([False, True, False])]

    def act(self, action):
        return float(action[1] == 1), True


def test_masks_may_come_as_a_list_and_check_finds_nothing_wrong_with_them(command):
    assert learn(MaskedByChoice, steps=64).return_mean == 1
    assert command("check", user_code.name_of(MaskedByChoice), "--json").json["warnings"] == []


def test_methods_may_be_named_in_capitals(command):
    printed = command("config", "CartPole-v1", "--estimator=Reinforce", "--update=PPO", "--json")
    plain = command("config", "CartPole-v1", "--estimator=reinforce", "--update=ppo", "--json")
    assert printed.json == plain.json is not None

"""What a `MujocoTask` asks for: rewards by name, delays, pushes, commands and a mirror."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env

import dist_pg
from dist_pg.learning import loss
from dist_pg.process.user_code import name_of
from tests.support import TAXI, by_time, learn, main, metrics, on_cpu, parts, shake

MODEL = """<mujoco><option gravity="0 0 0" timestep="0.01"/>
<worldbody><light pos="0 0 3"/><body><freejoint name="free"/><geom size="0.1"/></body></worldbody>
<actuator><motor joint="free" gear="0 0 1 0 0 0" ctrlrange="-1 1"/></actuator></mujoco>"""


@pytest.fixture(autouse=True)
def model(in_empty_folder):
    Path("ball.xml").write_text(MODEL)
    Ball.xml_file = str(Path("ball.xml").resolve())


class Ball(dist_pg.MujocoTask):
    frame_skip, max_episode_steps = 10, 20
    reward_weights = {"lift": 2.0}  # noqa: RUF012
    command_bounds, command_seconds = ((1, 2), (-4, -3)), 0.5

    def observed(self):
        steps = np.round(self.episode_seconds * 10)
        return {
            "clock": [steps, self.noisy(0 * steps, 0.1)],
            "rest": [steps, self.ctrl, self.previous_action, self.command, self.qvel[:, :2]],
        }

    def outcome(self, action):
        terms = {"lift": action[:, 0], "goal": self.command[:, 0]}
        return terms, None, {"before": self.previous_action[:, 0]}


CLOCK, NOISE, STEPS, CONTROL, PREVIOUS, COMMAND = range(6)


def sampled(backend="auto", **attributes):
    """Two episodes of four simulations, as `[time, simulation, ...]`."""
    learner, sampler = parts(
        name_of(Ball), env_kwargs=attributes, sampling={"stagger": False, "backend": backend}
    )
    batch = sampler.sample(learner.snapshot(), 40).batches[0]
    return by_time(batch, "observation"), by_time(batch, "action").clip(-1, 1)[..., 0], batch


def test_the_reward_is_the_weighted_sum_under_the_command_that_was_shown():
    seen, action, batch = sampled(reward_weights={"goal": -1})
    np.testing.assert_allclose(by_time(batch, "reward"), 2 * action - seen[..., COMMAND], atol=1e-6)


def test_each_term_is_logged_and_a_curriculum_can_weigh_it():
    result = learn(Ball, steps=640, callbacks=[lambda run: run.set_env(reward_weights={"goal": 0})])
    first, *_, last = metrics(result.run_dir)
    assert (
        1 < first["info/reward/goal"] < 2
        and last["info/reward/goal"] == 0 != last["info/reward/lift"]
    )
    with dist_pg.make(result) as env:
        env.reset(seed=0)
        assert env.step(np.float32([0.25]))[4]["reward"] == {"lift": 0.5, "goal": 0}


def test_commands_change_on_time_and_within_their_bounds():
    commands = sampled()[0][..., COMMAND : COMMAND + 2]
    assert ((commands >= [1, -4]) & (commands <= [2, -3])).all()
    changes = (commands[1:] != commands[:-1]).all(2)
    assert (changes == (np.arange(1, 40) % 5 == 0)[:, None]).all()


@pytest.mark.parametrize("backend", ["auto", "gymnasium"])
def test_actions_arrive_late_and_the_task_knows_the_latest(backend):
    seen, action, _ = sampled(backend, action_delay_steps=(2, 2))
    for start in 0, 20:
        steps = start + np.maximum(np.arange(19) - 2, 0)
        np.testing.assert_allclose(seen[start + 1 : start + 20, :, CONTROL], action[steps])
        np.testing.assert_allclose(seen[start + 1 : start + 20, :, PREVIOUS], action[start:][:19])
        assert not seen[start, :, PREVIOUS].any()


@pytest.mark.parametrize("backend", ["auto", "gymnasium"])
def test_each_episode_draws_its_sensors_delay_and_the_last_observation_has_it_too(backend):
    seen, _, batch = sampled(backend, sensor_delay_steps={"clock": (1, 3)})
    clock, steps = (seen[..., column].reshape(2, 20, 4) for column in (CLOCK, STEPS))
    delay = (steps - clock)[:, -1:]
    assert (steps == np.arange(20)[:, None]).all() and (clock == np.maximum(steps - delay, 0)).all()
    assert set(delay.ravel()) <= {1, 2, 3} and (delay[0] != delay[1]).any()
    assert (batch.final_observation[:, CLOCK] == 20 - delay[:, 0].T.ravel()).all()
    assert (sampled(backend, sensor_delay_steps=(2, 2))[0][19, :, [CLOCK, STEPS]] == 17).all()


@pytest.mark.parametrize("factor", [0, 3])
def test_noise_has_its_size(factor):
    assert sampled(noise_factor=factor)[0][..., NOISE].std() == pytest.approx(0.1 * factor, rel=0.2)


def test_pushes_have_their_size_and_their_rate():
    kicks = np.diff(
        sampled(push_speed=0.5, push_seconds=0.3)[0][..., -2:].reshape(2, 20, 4, 2), axis=1
    )
    assert 0.4 < np.abs(kicks).max() <= 0.5
    assert (np.abs(kicks).max(-1) > 1e-6).mean() == pytest.approx(1 / 3, abs=0.1)
    assert not sampled()[0][..., -2:].any()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"reward_weights": {"lfit": 1}}, "Did you mean 'lift'"),
        ({"reward_weights": {"lift": "much"}}, "a number for each"),
        ({"action_delay_steps": 2}, "the fewest and the most"),
        ({"sensor_delay_steps": {"clok": (0, 1)}}, "names 'clok'"),
        ({"command_bounds": (0, 1)}, "for each entry"),
        ({"push_seconds": 0}, "above 0"),
    ],
)
def test_a_bad_attribute_is_refused(attributes, message):
    with pytest.raises(dist_pg.InputError, match=message):
        dist_pg.make(Ball, **attributes)


def test_a_task_may_use_the_names_for_something_else():
    class Own(Ball):
        command = np.full((1, 2), 9.0)

    with dist_pg.make(Own) as env:
        assert env.reset(seed=0)[0]["rest"][3] == 9


def test_make_gives_a_gymnasium_environment_whose_observations_the_policy_takes():
    with dist_pg.make(Ball, max_episode_steps=3) as env:
        check_env(env, skip_render_check=True)
    result = learn(TAXI, steps=64, action_mask="info")
    with dist_pg.make(result.run_dir) as env:
        observation = env.reset(seed=0)[0]
        assert observation["action_mask"][dist_pg.load(result).act(observation)]


class Mirrored(Ball):
    """The sensor's sign flips, and the action about 0.5."""

    action_space = Box(-1, 1, (1,))
    fault = None

    def observed(self):
        return {"body": [self.qvel[:, 2], self.qpos[:, :2] + self.command], "truth": [self.ctrl]}

    def mirror(self, observed, action):
        speed, place = observed["body"]
        speed = {"square": speed**2, "double": 2 * speed}.get(self.fault, -speed)
        return {"body": [speed, place[:, ::-1]][: 1 if self.fault == "short" else 2]}, 1 - action


@pytest.mark.parametrize("history", [1, 3])
def test_the_symmetry_term_compares_the_policy_with_its_mirror_image(history):
    learner, sampler = parts(
        name_of(Mirrored),
        policy={"critic_only": "truth", "history": history},
        sampling={"stagger": False},
    )
    shake(actor := main(learner).networks.actor)
    rows = by_time(sampler.sample(learner.snapshot(), 5).batches[0], "observation")
    batch = sampler.sample(learner.snapshot(), 5).batches[0]
    rows = torch.tensor(np.concatenate([rows, by_time(batch, "observation")]))

    def means(observations):
        memory, found = torch.zeros(4, actor.memory_width), []
        for each in observations:
            output, memory = actor.output_and_memory(each, memory)
            found.append(output)
        return torch.stack(found)[5:]

    error = means(rows[..., [0, 2, 1]] * torch.tensor([-1, 1, 1])) - (1 - means(rows))
    replay = main(learner).prepare([on_cpu(batch)], learner.config, 0, 0).update.replay
    assert loss.actor_terms(replay)["symmetry"].item() == pytest.approx(
        0.5 * error.square().mean().item(), rel=1e-4
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [("square", "may only swap"), ("double", "entry 0 of the observation"), ("short", "shaped as")],
)
def test_what_is_no_mirror_is_refused(fault, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(Mirrored, env_kwargs={"fault": fault}, policy={"critic_only": "truth"})

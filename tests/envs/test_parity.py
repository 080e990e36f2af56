"""The batched MuJoCo tasks against Gymnasium's own."""

import ctypes.util
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

import dist_pg
from dist_pg.envs import finding
from dist_pg.envs.batched import BY_ENTRY_POINT, contacts, locomotion, matching, stepping
from dist_pg.envs.batched.built_in_envs import BuiltInEnvs
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.one_by_one import GymnasiumEnvs
from dist_pg.envs.protocol import Share
from dist_pg.process import user_code
from tests.support import learn, needs_batches

pytestmark = needs_batches

COMMON = {
    "frame_skip": 3,
    "forward_reward_weight": 2.0,
    "ctrl_cost_weight": 0.3,
    "reset_noise_scale": 0.02,
    "exclude_current_positions_from_observation": False,
    "max_episode_steps": 17,
}
VARIANTS = [
    *((name, {}) for name in ("Hopper", "Walker2d", "Humanoid")),
    *((name, {}) for name in ("InvertedPendulum", "InvertedDoublePendulum", "Reacher", "Pusher")),
    ("InvertedPendulum", {"reset_noise_scale": 0.1, "frame_skip": 1}),
    ("InvertedDoublePendulum", {"reset_noise_scale": 0.9, "healthy_reward": 3.0}),
    ("Reacher", {"reward_dist_weight": 2, "reward_control_weight": 3, "max_episode_steps": 5}),
    ("Pusher", {"reward_near_weight": 2, "reward_dist_weight": 3, "max_episode_steps": 5}),
    ("Swimmer", {"max_episode_steps": 70}),
    ("Swimmer", COMMON),
    ("HumanoidStandup", {"max_episode_steps": 30}),
    ("HumanoidStandup", {"impact_cost_range": [0, 2], "max_episode_steps": 9}),
    ("HalfCheetah", {"max_episode_steps": 70}),
    ("Ant", {"max_episode_steps": 70}),
    ("HalfCheetah", COMMON),
    ("Hopper", COMMON | {"healthy_state_range": [-3, 3], "healthy_reward": 2.0}),
    ("Walker2d", {"terminate_when_unhealthy": False, "max_episode_steps": 60}),
    ("Walker2d", COMMON | {"healthy_angle_range": [-0.1, 0.1], "healthy_z_range": [1.2, 2]}),
    ("Ant", COMMON | {"main_body": "aux_1", "contact_force_range": [-50, 50]}),
    ("Ant", {"include_cfrc_ext_in_observation": False, "healthy_z_range": [0.45, 1]}),
    ("Humanoid", {"contact_cost_weight": 1e-3, "contact_cost_range": [0, 2]}),
    (
        "Humanoid",
        COMMON
        | {f"include_{part}_in_observation": False for part in ("cinert", "cvel", "qfrc_actuator")},
    ),
]


def backend_of(task, setting):
    backend = KINDS[task.kind].backend(task, setting)
    return backend.name, backend.why


@pytest.mark.parametrize(("name", "kwargs"), VARIANTS)
def test_every_step_and_reset_equals_gymnasiums(name, kwargs):
    found = finding.find(f"{name}-v5", kwargs)
    assert backend_of(found, "auto") == ("mujoco.batch", "")
    seeds, generator, endings = [3, 4], np.random.default_rng(0), 0
    ours = BuiltInEnvs(found, Share(seeds))
    theirs = [gymnasium.make(f"{name}-v5", **kwargs) for _ in seeds]
    expected = [env.reset(seed=seed)[0] for env, seed in zip(theirs, seeds, strict=True)]
    ours.reset()
    for _ in range(120):
        np.testing.assert_allclose(ours.observe(np.float64), expected, rtol=0, atol=1e-6)
        action = found.spaces.actions.decode(generator.normal(size=(2, found.spaces.actions.size)))
        step = ours.step(action)
        for index, env in enumerate(theirs):
            expected[index], reward, terminated, truncated, _ = env.step(action[index])
            assert step.reward[index] == pytest.approx(reward, abs=1e-6)
            assert (step.terminated[index], step.truncated[index]) == (terminated, truncated)
            assert (index in step.final_observations) == (terminated or truncated)
            if terminated or truncated:
                np.testing.assert_allclose(step.final_observations[index], expected[index], 1e-6)
                expected[index], endings = env.reset()[0], endings + 1
    assert endings


def test_every_v5_task_has_a_batched_version():
    specs = [spec for spec in gymnasium.registry.values() if spec.version == 5]
    entry_points = {
        spec.entry_point for spec in specs if "gymnasium.envs.mujoco" in spec.entry_point
    }
    assert entry_points == set(BY_ENTRY_POINT)


@pytest.mark.parametrize(
    "name", [rules.__name__ for rules in BY_ENTRY_POINT.values() if rules.lists_contact_pairs]
)
def test_listed_pairs_give_the_contacts_that_mujoco_finds_in_any_pose(name):
    env = finding.find(f"{name}-v5", {}).make().unwrapped
    models = env.model, contacts.with_listed_pairs(env.fullpath, env.model)
    assert models[1] is not models[0]
    found, listed = datas = [mujoco.MjData(model) for model in models]
    generator, touching = np.random.default_rng(0), set()
    for _ in range(2000):
        qpos = env.init_qpos + generator.normal(size=env.model.nq) * generator.uniform(0, 2)
        for model, data in zip(models, datas, strict=True):
            data.qpos = qpos
            mujoco.mj_forward(model, data)
        np.testing.assert_array_equal(listed.contact.geom, found.contact.geom)
        np.testing.assert_array_equal(listed.qacc, found.qacc)
        touching |= set(map(tuple, found.contact.geom.tolist()))
    assert len(touching) >= models[1].npair / 2


def first_step_and_its_timer():
    """From a profiler that is on, as MuJoCo's package leaves it."""
    mujoco.set_mjcb_time(None)
    envs = BuiltInEnvs(finding.find("Ant-v5", {}), Share([0]))
    envs.reset()
    step = envs.step(np.ones((1, 8), "f"))
    timer = envs._physics._data[0].timer[mujoco.mjtTimer.mjTIMER_STEP]
    assert timer.number == 5
    return step, timer.duration


def test_mujocos_profiler_is_off_while_the_batch_steps():
    assert first_step_and_its_timer()[1] == 0


@pytest.mark.parametrize("fault", ["no library", "no symbol", "cannot load"])
def test_where_the_profiler_cannot_be_reached_it_stays_on_and_steps_are_the_same(
    fault, monkeypatch, tmp_path
):
    unprofiled, _ = first_step_and_its_timer()
    if fault == "no symbol":
        other_library = ctypes.CDLL(ctypes.util.find_library("m"))
        monkeypatch.setattr(stepping.ctypes, "CDLL", lambda path: other_library)
    else:
        monkeypatch.setattr(mujoco, "__file__", str(tmp_path / "__init__.py"))
    if fault == "cannot load":
        (tmp_path / "libmujoco.so").write_text("no library")
    step, duration = first_step_and_its_timer()
    assert duration > 0
    np.testing.assert_array_equal(step.observation, unprofiled.observation)


@pytest.mark.parametrize("name", ["Ant-v5", "Humanoid-v5"])
def test_the_parity_runs_touch_the_floor(name):
    found = finding.find(name, {})
    envs, action = BuiltInEnvs(found, Share([3])), np.zeros((1, found.spaces.actions.size), "f")
    envs.reset()
    assert any(envs.step(action).observation[0, -78:].any() for _ in range(30))


@pytest.mark.parametrize("name", ["Hopper-v5", "Ant-v5"])
def test_both_back_ends_leave_inactive_environments_alone(name):
    found = finding.find(name, {"max_episode_steps": 12})
    ours, theirs = BuiltInEnvs(found, Share([0, 1, 2])), GymnasiumEnvs(found, Share([0, 1, 2]))
    ours.reset(), theirs.reset()
    generator = np.random.default_rng(0)
    for _ in range(40):
        action = found.spaces.actions.decode(generator.normal(size=(3, found.spaces.actions.size)))
        active = generator.random(3) < 0.6
        steps = ours.step(action, active)[:4], theirs.step(action, active)[:4]
        for mine, expected in zip(*steps, strict=True):
            np.testing.assert_allclose(mine, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "kwargs", "setting", "reason"),
    [
        ("Hopper-v4", {}, "auto", "no batched version"),
        ("Walker2d-v5", {"render_mode": "rgb_array"}, "auto", "render_mode"),
        ("Hopper-v5", {}, "gymnasium", "sampling.backend"),
    ],
)
def test_what_cannot_be_matched_runs_on_gymnasium(name, kwargs, setting, reason):
    backend, why = backend_of(finding.find(name, kwargs), setting)
    assert backend == "gymnasium"
    assert reason in why


def test_a_task_that_has_drifted_from_gymnasiums_is_not_used(monkeypatch):
    monkeypatch.setattr(locomotion.Hopper, "cost", lambda self, action: 0.0)
    assert backend_of(finding.find("Hopper-v5", {}), "auto")[0] == "gymnasium"


@pytest.mark.filterwarnings("error")
def test_mujoco_leaves_no_log_file_and_no_warning(tmp_path):
    BuiltInEnvs(finding.find("HalfCheetah-v5", {}), Share([0]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [f"{batched.__name__}-v5" for batched in BY_ENTRY_POINT.values()])
def test_attributes_change_the_batched_task_as_they_change_gymnasiums(name):
    found, generator = finding.find(name, {"max_episode_steps": 9}), np.random.default_rng(0)
    original, attributes = found.make().unwrapped, {}
    for attribute in found.attributes & {f"_{option}" for option in matching.LIVE_OPTIONS}:
        value = getattr(original, attribute)
        attributes[attribute] = not value if isinstance(value, bool) else 0.7 * np.array(value)
    assert attributes
    ours, theirs = BuiltInEnvs(found, Share([0])), GymnasiumEnvs(found, Share([0]))
    for envs in (ours, theirs):
        envs.reset()
        envs.set_attributes(attributes)
    for _ in range(20):
        action = found.spaces.actions.decode(generator.normal(size=(1, found.spaces.actions.size)))
        for one, other in zip(ours.step(action)[:4], theirs.step(action)[:4], strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-5)


def edited_ant(old, new):
    text = (Path(gymnasium.__file__).parent / "envs/mujoco/assets/ant.xml").read_text()
    assert old in text
    Path("mine.xml").write_text(text.replace(old, new, 1))
    return {"xml_file": str(Path("mine.xml").resolve()), "max_episode_steps": 60}


def assert_same_steps(found):
    assert backend_of(found, "auto") == ("mujoco.batch", "")
    ours, theirs = (each(found, Share([5, 6])) for each in (BuiltInEnvs, GymnasiumEnvs))
    ours.reset(), theirs.reset()
    generator = np.random.default_rng(1)
    for _ in range(130):
        action = found.spaces.actions.decode(generator.normal(size=(2, found.spaces.actions.size)))
        for one, other in zip(ours.step(action)[:4], theirs.step(action)[:4], strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-5)
    return ours


@pytest.mark.parametrize(
    ("old", "new", "lists_pairs"),
    [
        ('density="5.0"', 'density="9.0"', True),
        ('name="floor"', 'name="floor" solref="0.1 0.7" friction="1.7"', True),
        (
            "<actuator>",
            '<sensor><framepos objtype="geom" objname="torso_geom"/></sensor><actuator>',
            True,
        ),
        ('name="floor"', 'name="floor" priority="1" friction="0.2"', False),
        ('name="floor"', 'name="floor" solref="-900 -40"', False),
        ("<option ", '<option fricmix="min" ', False),
        ("<option ", '<option solmix="series" ', False),
        ("<default>", '<default><pair solreffriction="0.1 1"/>', False),
        (
            "<actuator>",
            '<contact><exclude body1="world" body2="aux_1"/></contact><actuator>',
            False,
        ),
    ],
)
def test_a_users_model_keeps_the_batched_path_and_its_own_contact_rules(old, new, lists_pairs):
    envs = assert_same_steps(finding.find("Ant-v5", edited_ant(old, new)))
    assert bool(envs._model.npair) == lists_pairs


def test_a_motor_with_no_range_is_refused_unless_the_run_has_begun(monkeypatch):
    kwargs = edited_ant('ctrllimited="true" ctrlrange="-1.0 1.0" joint="hip_4"', 'joint="hip_4"')
    with pytest.raises(dist_pg.InputError, match=r"controls \[0\] have no ctrlrange"):
        learn("Ant-v5", env_kwargs=kwargs)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(KINDS["gymnasium"], "require_trainable", lambda task: None)
        result = learn("Ant-v5", env_kwargs=kwargs, steps=128)
    assert dist_pg.resume(result, steps=256).status == "FINISHED"


def ants(num_envs, mode, **kwargs):
    return gymnasium.make_vec("Ant-v5", num_envs, mode, **kwargs)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_so_it_is_within_a_vector_environment(mode):
    kwargs = edited_ant('ctrllimited="true" ctrlrange="-1.0 1.0" joint="hip_4"', 'joint="hip_4"')
    with pytest.raises(dist_pg.InputError, match=r"controls \[0\] have no ctrlrange"):
        learn(ants, env_kwargs=kwargs | {"mode": mode}, steps=64)


class Lunar(gymnasium.Wrapper):
    """Changes the model and an option once, and then only passes calls on."""

    def __init__(self, env):
        super().__init__(env)
        env.unwrapped.model.geom_friction[:] *= 0.3
        env.unwrapped._healthy_reward = 7.0


class LateBonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + (self.unwrapped.data.time > 5), *rest


def test_passive_wrappers_keep_the_batched_path():
    wrappers = ["RecordEpisodeStatistics", {"TimeLimit": {"max_episode_steps": 9}}]
    found = finding.find("Hopper-v5", {}, wrappers=[*wrappers, user_code.name_of(Lunar)])
    assert found.time_limit == 9
    assert_same_steps(found)


@pytest.mark.parametrize("wrapper", [LateBonus, gymnasium.wrappers.ClipAction])
def test_a_wrapper_that_could_act_is_never_left_out(wrapper):
    found = finding.find("HalfCheetah-v5", {}, wrappers=[user_code.name_of(wrapper)])
    reason = f"the wrapper {wrapper.__name__} may change the task"
    assert backend_of(found, "auto") == ("gymnasium", reason)

"""How fast a worker is on each kind of simulator, against a rival that takes turns with it."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.spaces import Box, Dict
from tables import print_table
from threadpoolctl import threadpool_limits

import dist_pg
from dist_pg.envs.batched.stepping import stop_profiler
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.experience.snapshot import Snapshot
from dist_pg.planning.targets import resolve
from dist_pg.policies.networks import ActorCritic
from dist_pg.sampling.sampler import Assignment, Sampler

ENVS, FRAGMENT = 32, 16
Rate = Callable[[], float]  # takes some steps, and gives their number for each CPU second


def cartpoles(num_envs: int) -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec("CartPole-v1", num_envs, "sync")


def cheetahs(num_envs: int) -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec("HalfCheetah-v5", num_envs, "sync")


class Walk(dist_pg.MujocoTask):
    xml_file = "mujoco_menagerie/unitree_go1/scene.xml"
    timestep, frame_skip = 0.005, 4  # The policy acts 50 times a second.
    keyframe, max_episode_steps = "home", 500
    action_space = Box(-0.4, 0.4, (12,))  # radians from the standing pose
    mass_range, friction_range = (0.9, 1.1), (0.6, 1.2)
    speed = 0.8  # in m/s

    def start(self, index, generator):
        self.qpos[index, 7:] += generator.uniform(-0.1, 0.1, 12)

    def control(self, action):
        self.ctrl[:] = self.model.key("home").ctrl + action

    def observed(self):
        trunk = self.physics.body("trunk").xmat
        goal = np.full(len(trunk), self.speed)
        return {
            "sensors": [trunk, self.qpos[:, 7:], self.qvel[:, 3:], self.ctrl, goal],
            "truth": [self.qpos[:, 2], self.qvel[:, :3], self.friction_factor],
        }

    def outcome(self, action):
        upright = self.physics.body("trunk").xmat[:, 8]
        miss = np.square(self.qvel[:, :2] - [self.speed, 0]).sum(1)
        wobble = np.square(self.qvel[:, 2:6]).sum(1)
        reward = np.exp(-4 * miss) - 0.02 * wobble - 0.02 * np.square(action).sum(1)
        return reward, upright < 0.5, {"speed": self.qvel[:, 0]}


class PlainWalk(MujocoEnv):
    """`Walk` as Gymnasium would have it, randomization included."""

    def __init__(self, xml_file: str) -> None:
        space = Dict(sensors=Box(-np.inf, np.inf, (49,)), truth=Box(-np.inf, np.inf, (5,)))
        super().__init__(xml_file, frame_skip=4, observation_space=space)
        self.model.opt.timestep = 0.005
        self.action_space, self.home = Box(-0.4, 0.4, (12,)), self.model.key("home")
        names = "body_mass", "body_inertia", "geom_friction"
        self.mass, self.inertia, self.friction = (getattr(self.model, n).copy() for n in names)

    def reset_model(self) -> dict:
        mass = self.np_random.uniform(0.9, 1.1, self.model.nbody)
        self.slip = self.np_random.uniform(0.6, 1.2)
        self.model.body_mass, self.model.body_inertia = (
            mass * self.mass,
            mass[:, None] * self.inertia,
        )
        self.model.geom_friction[:, 0] = self.slip * self.friction[:, 0]
        mujoco.mj_setConst(self.model, self.data)
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.home.id)
        self.data.qpos[7:] += self.np_random.uniform(-0.1, 0.1, 12)
        mujoco.mj_forward(self.model, self.data)
        return self.observe()

    def step(self, action: np.ndarray) -> tuple:
        self.do_simulation(self.home.ctrl + action, self.frame_skip)
        qvel = self.data.qvel
        miss, wobble = np.square(qvel[:2] - [0.8, 0]).sum(), np.square(qvel[2:6]).sum()
        reward = np.exp(-4 * miss) - 0.02 * wobble - 0.02 * np.square(action).sum()
        has_fallen = self.data.body("trunk").xmat[8] < 0.5
        return self.observe(), reward, has_fallen, False, {"speed": qvel[0]}

    def observe(self) -> dict:
        data = self.data
        sensors = [data.body("trunk").xmat, data.qpos[7:], data.qvel[3:], data.ctrl, [0.8]]
        truth = [data.qpos[2], *data.qvel[:3], self.slip]
        return {"sensors": np.concatenate(sensors), "truth": np.array(truth)}


def worker(target: str, **settings: object) -> tuple[Rate, Sampler]:
    config, task = resolve(target, {"sampling.envs_per_worker": ENVS} | settings)
    sampler = Sampler(Assignment.of(config, task), 0)
    weights = ActorCritic(task.spaces, config.policy, seed=0).actor.weights()
    snapshot = Snapshot(0, {MAIN_POLICY: weights})

    def rate() -> float:
        started = time.process_time()
        return sampler.sample(snapshot, FRAGMENT).batches[0].steps / (time.process_time() - started)

    return rate, sampler


def worker_and_simulator(target: str) -> tuple[Rate, Rate]:
    """The simulator's own rate is that of the same steps, counting only the time within it."""
    rate, sampler = worker(target)
    env, seconds = sampler._envs._simulator.env, [0.0]

    def timed(method: Callable) -> Callable:
        def call(*arguments: object, **options: object) -> object:
            started = time.process_time()
            answer = method(*arguments, **options)
            seconds[0] += time.process_time() - started
            return answer

        return call

    def own_rate() -> float:
        spent, seconds[0] = seconds[0], 0.0
        return ENVS * FRAGMENT / spent

    env.step, env.reset = timed(env.step), timed(env.reset)
    return rate, own_rate


def cases(folder: Path, menagerie: Path) -> dict[str, Callable[[], tuple[Rate, Rate]]]:
    shutil.copy(Path(gymnasium.__file__).parent / "envs/mujoco/assets/ant.xml", folder / "copy.xml")
    go1 = {"xml_file": str(menagerie.resolve() / "unitree_go1/scene.xml")}
    vectors = ["HalfCheetah-v5", "Go1JoystickFlatTerrain-v1", "Pong-v5"]
    vectors = [
        *(f"envpool:{name}" for name in vectors),
        "simulators:cheetahs",
        "simulators:cartpoles",
    ]
    return {
        **{
            f"`{name}` | the simulator alone": lambda n=name: worker_and_simulator(n)
            for name in vectors
        },
        "A copy of `ant.xml` | Ant-v5": lambda: (
            worker("Ant-v5", env_kwargs={"xml_file": str(folder / "copy.xml")})[0],
            worker("Ant-v5")[0],
        ),
        "HalfCheetah-v5 in `RecordEpisodeStatistics` | HalfCheetah-v5": lambda: (
            worker("HalfCheetah-v5", wrappers=["RecordEpisodeStatistics"])[0],
            worker("HalfCheetah-v5")[0],
        ),
        "The Go1 as a `MujocoTask` | as a `MujocoEnv`": lambda: (
            worker("simulators:Walk", env_kwargs=go1)[0],
            profiled(
                worker("simulators:PlainWalk", env_kwargs=go1 | {"max_episode_steps": 500})[0]
            ),
        ),
    }


def profiled(rate: Rate) -> Rate:
    """With MuJoCo's profiler on, as it is in a process that has no batched task."""

    def call() -> float:
        mujoco.set_mjcb_time(None)
        found = rate()
        stop_profiler()
        return found

    return call


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("menagerie", type=Path, help="a copy of MuJoCo Menagerie")
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    parser.add_argument("--rounds", type=int, default=9)
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for name, build in cases(Path(folder), arguments.menagerie).items():
            if arguments.only in name:
                ours, theirs = build()
                threadpool_limits(1)
                rates = [(ours(), theirs()) for _ in range(arguments.rounds)]
                ratio = median(one / other for one, other in rates)
                rows.append([name, f"{median(one for one, _ in rates):,.0f}", f"{ratio:.0%}"])
    print_table("simulators", ["Worker on", "Against", "Steps/s", "Ratio"], rows)

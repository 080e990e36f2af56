import shutil

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from torch.distributions import Categorical, Normal, kl_divergence

import dist_pg
from dist_pg.commands._borrowing import borrow
from dist_pg.learning import loss
from dist_pg.planning.targets import resolve
from dist_pg.sampling.sampler import Sampler
from dist_pg.spaces import Spaces
from dist_pg.trainer.beginning import afresh
from tests.support import SMALL, learn, main, metrics, newest, on_cpu, shake, toy
from tests.toys import Toy


class Cue(Toy):
    """The sensor shows the goal only at an episode's first step. The truth always does."""

    observation_space = Dict(sensor=Box(-1, 1, (1,)), truth=Box(-1, 1, (1,)))
    action_space = Box(-1, 1, (1,))

    def observe(self):
        if not self.age:
            self.goal = self.np_random.choice([-0.6, 0.6])
        return {
            "sensor": np.float32([self.goal * (not self.age)]),
            "truth": np.float32([self.goal]),
        }

    def act(self, action):
        return -abs(action.item() - self.goal), self.age == 3


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    out = tmp_path_factory.mktemp("teacher") / "run"
    return learn(Cue, steps=6000, out=out, policy={"critic_only": "sensor"})


@pytest.mark.parametrize(
    ("settings", "is_able"),
    [
        ({"policy.history": 3}, True),
        ({"policy.memory": 8}, True),
        ({"policy.history": 3, "learner.reward_weight": 1}, True),
        ({}, False),
    ],
)
def test_a_student_copies_its_teacher_from_its_own_keys(teacher, settings, is_able):
    student = learn(Cue, steps=4000, teacher=teacher, **{"policy.critic_only": "truth"} | settings)
    assert (dist_pg.evaluate(student).return_mean > -0.3) == is_able
    assert "loss/teacher" in metrics(student.run_dir)[-1]


def test_the_teacher_stays_with_the_run_and_reaches_workers(teacher, connection):
    shutil.copytree(teacher.run_dir, "teacher")
    student = learn(Cue, steps=64, teacher="teacher")
    shutil.rmtree("teacher")
    assert dist_pg.evaluate(dist_pg.resume(student, steps=4000, workers=2)).return_mean > -0.3


def test_the_term_is_the_kl_from_a_teacher_with_a_memory_of_its_own():
    observation = Dict(action_mask=MultiBinary(3), far=Box(-1, 1, (2,)), near=Box(-1, 1, (1,)))
    spaces = {
        "spaces": Spaces(observation, Dict(push=Box(-1, 1, (2,)), tool=Discrete(3))).to_json()
    }
    source = learn(
        "AnySpaces",
        env_kwargs=spaces,
        steps=64,
        lr=0.1,
        policy={"critic_only": "far", "memory": 3, "history": 2},
    )
    settings = {"env_kwargs": spaces, "teacher": source, "learner.teacher_weight": 0.5}
    config, task = resolve(toy("AnySpaces"), SMALL | settings | {"policy.critic_only": "near"})
    beginning = afresh(config, task, borrowed=borrow(config, task, None)[0])
    learner = beginning.learner
    shake(main(learner).networks)
    batch = on_cpu(Sampler(beginning.assignment, 0).sample(learner.snapshot(), 16).batches[0])
    replay = main(learner).prepare([batch], config, 0, 0).update.replay

    actor, outputs = newest(source.run_dir).networks().actor, []
    for row, age in zip(batch.observation[:, [0, 1, 2, 5]], batch.age, strict=True):
        if not age:
            memory = torch.zeros(1, actor.memory_width)
        output, memory = actor.output_and_memory(row[None], memory)
        outputs.append(output)
    mean, log_std, logits = actor.distribution.natural_form(torch.cat(outputs))
    own = replay.policy
    expected = kl_divergence(Normal(mean, log_std.exp()), Normal(own.mean, own.std)).sum(1)
    expected += kl_divergence(Categorical(logits=logits), Categorical(logits=own.logits))[:, 0]
    terms = loss.actor_terms(replay)
    assert list(terms) == ["teacher"]
    assert terms["teacher"].item() == pytest.approx(0.5 * expected.mean().item(), rel=1e-4)


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("CartPole-v1", {}, "The action space of the run"),
        ("MountainCarContinuous-v0", {}, "reads observation.truth, which"),
        (Cue, {"update": "trpo"}, "minibatches"),
        (Cue, {"learner.teacher_weight": 0}, "nothing to learn from"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(teacher, target, settings, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(target, teacher=teacher, **settings)

"""Every kind of simulator is read alike, in process and on workers."""

import itertools
from contextlib import closing

import numpy as np
import pytest

import dist_pg
from dist_pg.envs import inspection
from dist_pg.envs.kind import Kind
from dist_pg.envs.kinds import KINDS
from dist_pg.experience.batch import joined
from dist_pg.process.user_code import name_of
from dist_pg.sampling.sources import InProcess
from tests import courses
from tests.courses import FORMS, LENGTH, RETURN
from tests.support import assignment, learn, parts

every_form = pytest.mark.parametrize("form", FORMS)
NORMALIZED = [form for form in FORMS if form not in ("agents", "tensors")]


# These cannot run the course, but they too have time limits and seeds.
READY_MADE = ["envpool:Pendulum-v1", "Reacher-v5", "tests.courses:Swing"]


def target(form, **options):
    name, chosen = FORMS[form]
    return f"tests.courses:{name}", chosen | options


def delivered(name, kwargs, connection=None, count=6, **settings):
    """In fragments of 5 steps, which end within episodes."""
    settings |= {"env_kwargs": kwargs, "workers": 2 if connection else 0}
    settings |= {"sampling.fresh_steps": 20, "sampling.min_fragment": 5, "sampling.stagger": False}
    shared, (learner, sampler) = assignment(name, **settings), parts(name, **settings)
    sampler.close()
    if connection:
        from dist_pg.distributed.hiring import Hiring
        from dist_pg.distributed.pool import WorkerPool

        source = WorkerPool(Hiring.of(shared, connection), shared.config)
    else:
        source = InProcess(shared, {})
    with closing(source):
        stream = source.deliveries(learner.snapshot())
        deliveries = list(itertools.islice(stream, count))
        while connection and source.alive < 2:
            deliveries.append(next(stream))
        deliveries += itertools.islice(stream, count if connection else 0)
        assert source.restarts == 0
    return deliveries, joined([each.batches[0] for each in deliveries], np.concatenate)


def assert_is_the_course(form, ends, deliveries, steps):
    age, drawn = steps.observation[:, -2] - 100, steps.observation[:, -1]
    assert set(age) == set(range(LENGTH))
    assert (steps.reward == 10 * (age + 1)).all()
    assert (getattr(steps, ends) == (age == LENGTH - 1)).all()
    assert ((steps.terminated ^ steps.truncated) == (age == LENGTH - 1)).all()
    assert (np.roll(age, -1) == age + 1)[~steps.last].all()
    is_lost = (form == "unnamed, no finals") & (age == LENGTH - 1)
    after = np.column_stack([101 + age - is_lost, drawn])[steps.last]
    np.testing.assert_array_equal(steps.final_observation[:, -2:], after)
    assert len(set(drawn[age == 0])) == (age == 0).sum()
    assert {episode for each in deliveries for episode in each.episodes} == {(RETURN, LENGTH)}

    names = "info/age", "info/deep/half", "episode/success"
    sums = [np.sum([each.infos.get(name, (0, 0)) for each in deliveries], 0) for name in names]
    ended, ages = (age == LENGTH - 1).sum(), (age + 1).sum()
    assert np.array(sums).tolist() == [[ages, len(age)], [ages / 2, len(age)], [ended, ended]]


@every_form
@pytest.mark.parametrize(
    ("ends", "mask"),
    [
        ("terminated", None),
        ("truncated", "info"),
        ("terminated", "method"),
        ("truncated", "observation"),
    ],
)
def test_ends_rewards_last_observations_masks_and_infos(form, ends, mask):
    deliveries, steps = delivered(*target(form, ends=ends, mask=mask))
    assert_is_the_course(form, ends, deliveries, steps)
    assert bool(mask) == (steps.action[:, 0] == steps.observation[:, -2] - 100).all()


@pytest.mark.slow
@every_form
def test_the_same_holds_on_workers(connection, form):
    options = {"ends": "truncated", "mask": "info"}
    options |= {"normalized": True} if form in NORMALIZED else {}
    assert_is_the_course(form, "truncated", *delivered(*target(form, **options), connection))


@pytest.mark.parametrize("form", NORMALIZED)
def test_normalizing_wrappers_pass_raw_values_on(form):
    assert_is_the_course(form, "terminated", *delivered(*target(form, normalized=True)))


@every_form
def test_an_evaluation_plays_the_same_task(form):
    name, kwargs = target(form, mask="info")
    found = dist_pg.evaluate(learn(name, env_kwargs=kwargs, steps=64), episodes=2)
    assert (found.return_mean, found.length_mean) == (RETURN, LENGTH)


@every_form
def test_whole_episodes_are_whole(form):
    deliveries, steps = delivered(*target(form), **{"sampling.whole_episodes": True})
    assert_is_the_course(form, "terminated", deliveries, steps)
    assert set(steps.lengths) == {LENGTH}


@every_form
@pytest.mark.parametrize("count", [1, 6])
def test_a_new_share_drops_no_episode_of_those_that_stay(form, count):
    name, kwargs = target(form)
    learner, sampler = parts(name, env_kwargs=kwargs)
    begun = sampler.sample(learner.snapshot(), 1).batches[0].observation[:, -1]
    sampler.resize(count)
    later = [sampler.sample(learner.snapshot(), 1).batches[0] for _ in range(5)]
    sampler.close()
    ended = {drawn for each in later for drawn in each.observation[each.terminated, -1]}
    assert ended >= set(begun[:count] if form == "single" else begun)
    assert later[-1].steps == count * (2 if form == "agents" else 1)


SEEDED = [(name, {}) for name in READY_MADE]
SEEDED += [(f"tests.courses:built_with_{each}", {}) for each in ("its_seed", "their_seeds")]


@pytest.mark.parametrize(("name", "kwargs"), [*map(target, FORMS), *SEEDED], ids=str)
def test_a_seed_repeats_and_each_environment_of_each_run_has_its_own(name, kwargs):
    first, again, other = (delivered(name, kwargs, count=1, seed=x)[1] for x in (2, 2, 3))
    np.testing.assert_array_equal(first.observation, again.observation)
    starts = np.concatenate([each.observation[each.opens_lane] for each in (first, other)])
    assert len(np.unique(starts, axis=0)) == len(starts)


def test_a_seed_in_env_kwargs_is_passed_as_it_is():
    steps = delivered("tests.courses:built_with_its_seed", {"seed": 9}, count=1)[1]
    assert set(steps.observation[steps.opens_lane, 1]) == {
        np.float32(np.random.default_rng(9).random())
    }


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kwargs"), SEEDED, ids=str)
def test_workers_share_no_episode(connection, name, kwargs):
    steps = delivered(name, kwargs, connection)[1]
    assert len(np.unique(steps.observation, axis=0)) == steps.steps


class Ticker:
    def tick(self):
        pass


class TickerKind(Kind):
    """The least that a new kind has to write."""

    name = "ticker"

    def is_instance(self, made):
        return hasattr(made, "tick")

    def one(self, recipe, index, **more):
        recipe.call(index)
        return courses.Course(ends=None)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [target("single", ends=None), target("agents", ends=None), (name_of(Ticker), {})]
    + [(name, {}) for name in READY_MADE],
    ids=str,
)
def test_max_episode_steps_is_a_time_limit(monkeypatch, name, kwargs):
    monkeypatch.setitem(KINDS, "ticker", TickerKind())
    KINDS["gymnasium"] = KINDS.pop("gymnasium")  # It comes last.
    deliveries, steps = delivered(name, kwargs | {"max_episode_steps": 4})
    assert {length for each in deliveries for _, length in each.episodes} == {4}
    assert steps.truncated.any() and not steps.terminated.any()


@pytest.mark.parametrize(
    ("form", "kind", "advice"),
    [
        ("single", "gymnasium", "env_kwargs.max_episode_steps"),
        ("agents", "pettingzoo", "env_kwargs.max_episode_steps"),
        ("next step", "vector", "by returning truncated"),
    ],
)
def test_check_names_the_kind_a_limit_that_works_and_a_seed_that_is_ignored(
    command, form, kind, advice
):
    name, _ = target(form)
    assert command("check", name, "--json").json["kind"] == kind
    assert inspection.inspect(assignment(name).task).warnings == []
    task = assignment(name, env_kwargs={"ends": None, "seed": 1}).task
    warnings = " ".join(inspection.inspect(task).warnings)
    assert advice in warnings and "Every seed gives the same episodes" in warnings


def test_check_finds_a_team_that_does_not_repeat():
    class Restless(courses.Pair):
        def reset(self, seed=None, options=None):
            return super().reset()

    [warning] = inspection.inspect(assignment(name_of(Restless)).task).warnings
    assert "may not repeat" in warning

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_pg.distributed.autoscale import next_count


def settled(start, workers_to_feed_learner, room=10**6):
    """Against a model in which each worker supplies a fixed share of what the learner can take."""
    counts = [start]
    for _ in range(30):
        alive = min(counts[-1], room)
        supply = alive / workers_to_feed_learner
        waits = {"learner_waiting": max(0, 1 - supply), "workers_waiting": max(0, 1 - 1 / supply)}
        counts.append(next_count(wanted=counts[-1], alive=alive, least=2, most=200, **waits))
    assert len(set(counts[-10:])) == 1, "it oscillates"
    return counts[-1]


@given(start=st.integers(2, 200), needed=st.floats(3, 150))
def test_the_count_settles_near_what_feeds_the_learner(start, needed):
    assert 0.8 * needed <= settled(start, needed) <= needed / 0.7 + 1


@pytest.mark.parametrize(("needed", "count"), [(0.1, 2), (10_000, 200)])
def test_the_bounds_hold(needed, count):
    assert settled(20, needed) == count


def test_it_asks_for_one_step_more_than_has_room_and_then_waits():
    assert settled(2, 100, room=8) == 16

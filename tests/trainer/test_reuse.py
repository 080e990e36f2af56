import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_pg.trainer import reuse, watch
from tests.support import learn, metrics, newest

HEALTHY = {"most": 4, "ess": 0.9, "kl": 0.01, "idle_cores": 1, "workers_waiting": 0}


@given(busy_at_one=st.floats(0.001, 1))
def test_reuse_grows_until_the_learner_is_nearly_busy_and_no_further(busy_at_one):
    factor = 1.0
    for _ in range(5):
        factor = reuse.next_factor(factor, busy_share=factor * busy_at_one, **HEALTHY)
        assert factor == 1 or factor * busy_at_one <= reuse.TARGET_BUSY_SHARE + 1e-9
    assert factor == pytest.approx(min(max(reuse.TARGET_BUSY_SHARE / busy_at_one, 1), 4))


@pytest.mark.parametrize(
    "trouble", [{"ess": 0.3}, {"kl": 1.0}, {"idle_cores": 0}, {"workers_waiting": 0.5}]
)
def test_reuse_falls_when_old_steps_say_little_or_it_would_slow_the_workers(trouble):
    assert reuse.next_factor(4, busy_share=0.01, **HEALTHY | trouble) == 3


@pytest.mark.parametrize(
    ("settings", "most_passes", "window_grows"),
    [
        ({"workers": 1}, 24, True),
        ({"workers": 1, "learner.window": 8}, 24, False),
        ({"workers": 1, "learner.passes": 12}, 12, False),
        ({"workers": 0}, 12, False),
    ],
)
def test_only_a_learner_that_waits_for_workers_reuses_more_and_what_is_given_stays(
    connection, monkeypatch, settings, most_passes, window_grows
):
    monkeypatch.setattr(watch, "STEERING_SECONDS", 0)
    monkeypatch.setattr(watch, "TICK_SECONDS", 0)
    monkeypatch.setattr(reuse.IdleCores, "measure", lambda _: 1.0)  # Other tests run beside this.
    result = learn("Sleepy", env_kwargs={"seconds": 0.004}, steps=64 * 18, **settings)
    rows = metrics(result.run_dir)
    assert max(row["learner/passes"] for row in rows) == most_passes
    assert (max(row["learner/replay_steps"] for row in rows) > 8 * 64) == window_grows
    assert newest(result.run_dir).config.learner.passes == 12

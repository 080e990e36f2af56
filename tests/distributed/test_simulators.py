"""The indices that environments get."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.distributed.indices import Indices
from tests.simulators import Port
from tests.support import learn, train


@pytest.mark.slow
@pytest.mark.parametrize("target", ["tests.simulators:Port", "tests.simulators:ports"])
def test_no_two_live_environments_share_an_index(connection, tmp_path, target):
    def disturb(run):
        stage, alive = run.state.get("stage", 0), run.metrics["workers/alive"]
        if stage == 0 and alive == 2:
            (tmp_path / "exit").touch()
        elif stage == 1 and run.metrics["workers/restarts"] and alive == 2:
            run.set(workers=1)
        elif stage == 2 and alive == 1:
            run.set(workers=3)
        elif stage == 3 and alive == 3:
            run.stop()
        else:
            return
        run.state["stage"] = stage + 1

    result = train(
        target,
        env_kwargs={"folder": str(tmp_path)},
        workers=2,
        steps="1G",
        callbacks=[disturb],
        **{"sampling.envs_per_worker": None, "sampling.envs": 6, "run.log_every": 10**6},
        **{"evaluation.every": 2},
    )
    assert not (tmp_path / "clash").exists()
    assert result.evaluation_return == 5
    used, closed = ({path.stem for path in tmp_path.glob(f"*.{end}")} for end in ("used", "closed"))
    assert len(used - closed) == 3  # those of the worker that exited
    assert {0, 1, 2, 7} < {int(path.stem) for path in tmp_path.glob("*.used")}


def test_in_process_each_has_its_own_and_a_given_index_keeps_its_value():
    learn(Port, env_kwargs={"folder": "."}, steps=64)
    assert {path.stem for path in Path().glob("*.used")} == {"0", "2", "3", "4", "5"}
    seen = []

    def make(index=77):
        seen.append(index)
        return Port(".", 100 + len(seen))

    learn(make, env_kwargs={"index": 9}, steps=64)
    assert set(seen) == {9}
    with pytest.raises(dist_pg.InputError, match="index with a default"):
        learn(make, steps=64)
    learn(make, env_kwargs={"index": "auto"}, steps=64)
    assert set(seen) == {9, 0, 2, 3, 4, 5}


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(1, 40)), max_size=300))
def test_indices_stay_small_and_apart_however_often_workers_change(changes):
    indices, held = Indices(), {}
    for worker, count in changes * 10:
        in_use = {index for block in held.values() for index in block}
        held[worker] = indices.take(count, in_use, envs=320)
        assert len(held[worker]) == count and not in_use & set(held[worker])
        assert 2 <= held[worker][0] <= held[worker][-1] < 2000


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(1, 40)), max_size=100))
def test_pools_that_know_nothing_of_each_other_never_give_out_the_same_index(changes):
    pools, held = [Indices(pool, 3, block=40) for pool in range(3)], {}
    for worker, count in changes * 5:
        in_use = {x for other, block in held.items() if other % 3 == worker % 3 for x in block}
        held[worker] = pools[worker % 3].take(count, in_use, envs=360)
        everyones = [index for block in held.values() for index in block]
        assert len(set(everyones)) == len(everyones) and max(everyones) < 3000

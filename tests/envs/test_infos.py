"""Each of the user's names has a curve of its own, or is named as left out."""

from pathlib import Path

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from mlflow.utils.validation import path_not_unique, validate_param_and_metric_name

from dist_pg.envs.infos import MOST_NAMES, InfoSums
from tests.support import learn, metrics
from tests.toys import Toy


@given(st.lists(st.text("a_/.@ 速高", max_size=3) | st.integers(0, 2), unique=True))
@example(["a/b", "a_b", "1", 1, "x" * 300, "x" * 301, "nested/a"])
def test_no_two_keys_share_a_name_and_mlflow_takes_each(keys):
    info = {key: place for place, key in enumerate(keys)} | {"nested": {"a": len(keys)}}
    alone, stacked = InfoSums(), InfoSums()
    alone.add(info)
    means = alone.take_means()
    assert sorted(means.values()) == list(range(len(keys) + 1))
    for name in means:
        assert (
            validate_param_and_metric_name(name) and not path_not_unique(name) and len(name) < 250
        )
    stacked.add_stacked({key: np.array([place, np.nan]) for place, key in enumerate(keys)}, None)
    assert stacked.take_means() == {name: x for name, x in means.items() if x < len(keys)}


class Talkative(Toy):
    def step(self, action):
        info = {f"n{number}": 1 for number in range(MOST_NAMES["info"] + 2)}
        return self.observe(), 0.0, True, False, info | {"is_success": True}


def test_past_the_most_names_ours_stay_and_the_log_names_the_rest():
    result = learn(Talkative, steps=64)
    row, most = metrics(result.run_dir)[-1], MOST_NAMES["info"]
    assert (row["episode/success"], sum(name.startswith("info/") for name in row)) == (1, most)
    assert f"info/n{most}, info/n{most + 1}" in Path(result.run_dir, "log.txt").read_text()

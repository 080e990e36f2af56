"""`dist-pg play`, on a virtual screen."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import dist_pg
from tests.courses import Swing
from tests.games import Nim
from tests.support import learn, spawn, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def screen(tmp_path):
    """The variables for a program that is to draw on it, and how many colours it shows."""
    ours, theirs = os.pipe()
    arguments = ["-displayfd", str(theirs), "-nolisten", "tcp", "-fbdir", str(tmp_path)]
    server = subprocess.Popen(["Xvfb", *arguments, "-screen", "0", "640x480x24"], pass_fds=[theirs])
    os.close(theirs)
    with os.fdopen(ours) as pipe:
        variables = os.environ | {"DISPLAY": f":{pipe.readline().strip()}"}

    def colours():
        pixels = np.fromfile(Path(tmp_path, "Xvfb_screen0"), np.uint8)[-640 * 480 * 4 :]
        return len(np.unique(pixels.view(np.uint32)))

    yield {name: variables[name] for name in variables if not name.startswith("SDL_")}, colours
    server.terminate()
    server.wait()


@pytest.mark.parametrize("target", ["InvertedPendulum-v5", "CartPole-v1"])
def test_it_draws_and_follows_a_run_that_trains_on(target, screen):
    (variables, colours), result = screen, learn(target, steps=64)
    with Path("log").open("w") as log:
        player = spawn("play", result.run_dir, "--json", env=variables, stderr=log)
    try:
        wait_until(lambda: "step 64 " in Path("log").read_text() and colours() > 3)
        dist_pg.resume(result, steps=128)
        wait_until(lambda: "step 128 " in Path("log").read_text())
    finally:
        player.terminate()
        printed = player.communicate(timeout=30)[0]
    assert (player.returncode, json.loads(printed)["env_steps"]) == (0, 128)


@pytest.mark.parametrize(("target", "kwargs"), [(Swing, {"max_episode_steps": 5}), (Nim, {})])
def test_a_robot_and_a_game_play_their_episodes(target, kwargs, screen):
    run = learn(target, steps=64, env_kwargs=kwargs).run_dir
    player = spawn("play", run, "--episodes", 2, "--json", env=screen[0])
    printed, errors = player.communicate(timeout=100)
    assert (player.returncode, json.loads(printed)["episodes"]) == (0, 2), errors


@pytest.mark.parametrize("display", [None, ":987"])
def test_with_no_display_it_says_so_at_once(display):
    variables = {x: os.environ[x] for x in os.environ if "DISPLAY" not in x}
    run = learn("InvertedPendulum-v5", steps=64).run_dir
    player = spawn("play", run, env=variables | ({"DISPLAY": display} if display else {}))
    assert "no display" in player.communicate(timeout=60)[1] and player.returncode == 2

"""Teams and games with nothing set but the budget and who learns, on two workers."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import boards
import kuhn
from measuring import DIST_PG
from tables import print_table

import dist_pg

TAG = "mpe2.simple_tag_v4:parallel_env"
UNTRACKED = {"tracking_uri": "none", "evaluation": {"episodes": 0}, "run": {"log_model": False}}
GAMES, CATCH = 400, 10  # Each chaser gets that for a catch.


def tic_tac_toe(run: str) -> str:
    return f"{boards.losing_ends(dist_pg.load(run))} lost boards can be reached"


def connect_four(run: str) -> str:
    wins = [boards.against_minimax(dist_pg.load(run), x, GAMES)["win"] / GAMES for x in (0, 2)]
    return "Wins {:.1%} against random, and {:.1%} against depth 2".format(*wins)


def poker(run: str) -> str:
    policy = dist_pg.load(run)
    found = kuhn.exploitability(lambda card, turn: policy.probabilities([card, turn])[1])
    return f"Exploitability {found:.3f}"


def tag(run: str) -> str:
    """`run` has trained chasers of a random runner. A runner now learns to escape those."""
    frozen = {"frozen": {"adversary": run}}
    escaping = dist_pg.train(TAG, steps="100k", seed=1, agents=frozen, out=f"{run}-2", **UNTRACKED)
    chasers, both = (
        dist_pg.evaluate(each, GAMES).policy_return_means["adversary"] for each in (run, escaping)
    )
    with dist_pg.make(TAG) as env:
        chance = 0.0
        for game in range(2 * GAMES):
            present, is_over = env.reset(seed=game)[0], False
            while not is_over:
                moves = {agent: env.spaces_of(agent)[1].sample() for agent in present}
                present, _, is_over, _, _ = env.step(moves)
            chance += env.returns["adversary_0"] / (2 * GAMES)
    return (
        f"Catches in a game: {chance / CATCH:.2f} with all at random, {chasers / CATCH:.2f} with "
        f"trained chasers, and {both / CATCH:.2f} with a trained runner too"
    )


CASES: dict[str, tuple[str, str, Callable[[str], str]]] = {
    "tag": (TAG, "1M", tag),
    "tic-tac-toe": ("pettingzoo.classic.tictactoe.tictactoe:env", "500k", tic_tac_toe),
    "connect-four": ("envpool:ConnectFour-v1", "6M", connect_four),
    "kuhn": ("kuhn:Kuhn", "300k", poker),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", default=["1"])
    options, rows = parser.parse_args(), []
    for name in options.games:
        target, steps, judge = CASES[name]
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                run, started = f"{folder}/run", time.monotonic()
                flags = [f"--steps={steps}", f"--seed={seed}", f"--out={run}"]
                flags += ["--set=agents.frozen.agent=random"] if name == "tag" else []
                store = f"--tracking-uri=sqlite:///{folder}/mlflow.db"
                command, here = [*DIST_PG, "train", target, *flags, store], Path(__file__).parent
                subprocess.run(command, check=True, cwd=here, stdout=subprocess.DEVNULL)
                rows.append([name, steps, seed, f"{time.monotonic() - started:.0f}", judge(run)])
    print_table("games", ["Game", "Steps", "Seed", "Seconds", "Outcome"], rows)

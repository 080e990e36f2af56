"""Other trainers: one script each, run in a Python environment of their own."""

import json
import subprocess
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPTS = {
    "rl_games": ["with_rl_games.py"],
    "sb3": ["with_sb3.py"],
    "rsl-rl": ["with_rsl_rl.py"],
    "sample-factory": ["with_sample_factory.py"],
    "unilab": ["with_unilab.py"],
    "rllib-ppo": ["with_rllib.py", "ppo"],
    "rllib-appo": ["with_rllib.py", "appo"],
    "sbx-sac": ["with_sbx.py"],
    "sb3-pong": ["pong_with_sb3.py"],
    "sb3-recurrent": ["recurrent_with_sb3.py"],
    "rllib-mpe": ["mpe_with_rllib.py"],
}
# These ask for a Gymnasium without the v5 tasks, or for viewers and loggers that a race never uses.
WITHOUT_DEPENDENCIES = ["sample-factory==2.1.1", "unilab==1.5.2"]


def install(folder: Path = Path("build/peers")) -> Path:
    """The Python that has them all."""
    python = folder.resolve() / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    pip = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "--requirement", HERE / "requirements.txt"], check=True)
    subprocess.run([*pip, "--no-deps", *WITHOUT_DEPENDENCIES], check=True)
    return python


def command(python: Path, name: str, env: str, seed: int, recipe: dict | None = None) -> list:
    """Without a recipe, the trainer runs with its published settings."""
    script, *method = SCRIPTS[name]
    job = json.dumps({"env": env, "seed": seed, "recipe": recipe})
    return [python, HERE / script, job, *method]

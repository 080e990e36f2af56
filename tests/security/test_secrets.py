import dataclasses
import json
import os
from pathlib import Path
from urllib.parse import quote_plus

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg import InputError
from dist_pg.distributed import job_secrets
from dist_pg.errors import summary
from dist_pg.planning.targets import without_task
from dist_pg.process import secret_values
from dist_pg.process.variables import environment
from dist_pg.storage import checkpoints
from dist_pg.storage.run_folder import RunFolder
from tests.support import NO_EPILOGUE, SMALL, flags, learn, train

SECRET = "s3cr3t-'value"
ENV = "tests.security.test_secrets:Licensed"
BY_REFERENCE = {"env_kwargs.url": "https://me:${env:MY_KEY}@host"}


class Licensed(CartPoleEnv):
    def __init__(self, url, fails=False):
        super().__init__()
        assert url == f"https://me:{SECRET}@host"
        self.url, self.fails = url, fails

    def step(self, action):
        if self.fails:
            raise ConnectionError(f"no answer from {self.url!r}")
        return super().step(action)


class Keyed(gymnasium.Wrapper):
    def __init__(self, env, token):
        super().__init__(env)
        assert token == os.environ["ALIAS"] == SECRET


@pytest.fixture(autouse=True)
def secret():
    with environment({"MY_KEY": SECRET, "ALIAS": None}):
        yield


def files_with_it():
    return [x for x in Path().rglob("*") if x.is_file() and b"s3cr3t" in x.read_bytes()]


def test_a_reference_reaches_the_environment_and_no_file(command):
    settings = BY_REFERENCE | {"cluster.env_vars": {"ALIAS": "${env:MY_KEY}"}}
    settings["wrappers"] = [{Keyed: {"token": "${env:MY_KEY}"}}]
    result = train(ENV, steps=64, tracking_uri="sqlite:///mlflow.db", **settings)
    assert result.evaluation_return > 0
    assert dist_pg.resume(result, steps=128).env_steps == 128
    assert command("collect", result.run_dir, "--episodes=1").status == 0
    assert files_with_it() == []
    with environment({"MY_KEY": None}), pytest.raises(InputError, match="MY_KEY, which is not set"):
        dist_pg.evaluate(result)


def test_a_worker_gets_it_from_the_driver(connection):
    assert learn(ENV, steps=64, workers=1, **BY_REFERENCE).status == "FINISHED"


def test_an_error_that_quotes_it_shows_the_reference(command):
    done = command(
        "train", ENV, *flags(SMALL | NO_EPILOGUE | BY_REFERENCE), "--set=env_kwargs.fails=1"
    )
    assert "me:${env:MY_KEY}@host" in done.err
    assert (done.status, "s3cr3t" in done.err, files_with_it()) == (1, False, [])


@pytest.mark.parametrize(
    "settings",
    [
        {"env_kwargs.token": SECRET},
        {"env_kwargs.server": {"apiKey": SECRET}},
        {"env_kwargs.servers": [f"db://me:{SECRET}@host"]},
        {"env_kwargs.url": "wss://host/sim?level=1&access_token=s3cr3t"},
        {"evaluation.env_kwargs.password": "s3c"},
        {"wrappers": [{"Any": {"client_secret": SECRET}}]},
        {"policy.network_kwargs.hub_token": SECRET},
        {"cluster.env_vars.HUB_TOKEN": SECRET},
    ],
)
def test_one_that_is_written_out_is_refused_without_being_shown(settings):
    with pytest.raises(InputError, match=r"\$\{env:\w+\}") as refusal:
        learn("CartPole-v1", **settings)
    assert "s3c" not in str(refusal.value)
    assert list(Path().iterdir()) == []


def test_a_package_url_holds_no_password():
    with pytest.raises(InputError, match=r"cluster\.pip") as refusal:
        without_task("CartPole-v1", {"cluster.pip": ["git+https://me:s3cr3t@host/sim"]})
    assert "s3cr3t" not in str(refusal.value)
    packages = ["git+https://me:${SIM_TOKEN}@host/sim@v1", "git+ssh://git@host/sim"]
    assert without_task("CartPole-v1", {"cluster.pip": packages}).cluster.pip == packages


@pytest.mark.parametrize("value", ["eyJ" + "0123456789" * 60, "s3cr3t/with+signs="])
@pytest.mark.parametrize("quoted", [str, quote_plus])
def test_one_that_is_cut_short_or_part_of_a_url_is_hidden_too(value, quoted):
    with environment({"MY_KEY": value}):
        error = OSError(f"no answer from /sim?key={quoted(secret_values.read('MY_KEY'))}")
    assert secret_values.hidden(summary(error)) == "OSError: no answer from /sim?key=${env:MY_KEY}"


def test_what_only_sounds_like_one_is_taken():
    kwargs = {"token": "X", "tokenizer": "wordpiece", "goal_key": "position", "secret": 1234567}
    kwargs |= {"token_file": "/run/token", "url": "http://host:80/a@b", "price": "${HOME}"}
    kwargs |= {"page": "http://host/?tokenizer=wordpiece&token=${env:MY_KEY}&level=seventeen"}
    assert without_task("CartPole-v1", {"env_kwargs": kwargs}).env_kwargs == kwargs


def test_a_run_that_has_one_stored_resumes_and_can_be_rid_of_it():
    folder = RunFolder(Path(learn(ENV, steps=64, **BY_REFERENCE).run_dir))
    checkpoint = checkpoints.read_newest(folder)
    written_out = {"env_kwargs.url": f"https://me:{SECRET}@host"}
    config = checkpoint.config.changed(**written_out)
    checkpoints.save(dataclasses.replace(checkpoint, config=config), folder)
    assert dist_pg.resume(folder.path, steps=128).env_steps == 128
    with pytest.raises(InputError, match="looks like a secret"):
        dist_pg.resume(folder.path, **written_out)
    dist_pg.resume(folder.path, steps=192, **BY_REFERENCE)
    assert not {folder.config_file, checkpoints.newest_first(folder)[0]} & {
        x.resolve() for x in files_with_it()
    }


@given(st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=8))
def test_neither_half_holds_a_jobs_secret_and_both_give_it(value):
    variables = job_secrets.split({"MY_KEY": value}, Path())
    [one], [other] = variables.values(), Path().iterdir()
    assert json.dumps(value).encode() not in bytes.fromhex(one) + other.read_bytes()
    with environment(variables | {"MY_KEY": None}):
        job_secrets.receive()
        assert os.environ["MY_KEY"] == value

"""A cluster of a head and two nodes that claim a GPU each, one of them spot. Two CPUs in all."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import ray
import requests
import torch
from ray.cluster_utils import Cluster
from ray.job_submission import JobSubmissionClient

import dist_pg
from dist_pg.distributed import jobs
from dist_pg.distributed.embedded import sealing_variables
from dist_pg.distributed.jobs import Jobs
from dist_pg.distributed.learners import LearnerGroup
from dist_pg.distributed.seats import Seat
from dist_pg.process.variables import environment
from dist_pg.storage.status_report import LOG_PREFIX, StatusReport
from dist_pg.tracking import store
from tests.servers import free_port
from tests.support import DIST_PG, NO_EPILOGUE, SMALL, flags, learn, toy, train, wait_until

pytestmark = pytest.mark.slow

SLEEPY = {"env_kwargs.seconds": 0.01, "workers": 8, "steps": "1G"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        environment(sealing_variables(tmp_path_factory.mktemp("home"))),
        environment({"PATH": path}),
    ):
        made = Cluster()
        ports = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port()}
        made.add_node(num_cpus=0, include_dashboard=True, **ports)
        made.url = f"http://127.0.0.1:{ports['dashboard_port']}"
        made.add_node(num_cpus=1, num_gpus=4, labels={"ray.io/market-type": "spot"}, wait=False)
        made.steady = made.add_node(num_cpus=1, num_gpus=1)
        yield made
        made.shutdown()


def test_the_learner_goes_to_the_gpu_node_that_is_not_spot(cluster, monkeypatch, capfd):
    update, nodes = LearnerGroup.update, set()

    def note_node(group):
        ask = group._handles[0].__ray_call__.remote(
            lambda _: ray.get_runtime_context().get_node_id()
        )
        nodes.add(ray.get(ask))
        return update(group)

    monkeypatch.setattr(LearnerGroup, "update", note_node)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    Path("local_env.py").write_text(
        "import gymnasium\ngymnasium.register('Local-v0', entry_point='tests.toys:Counting')"
    )
    assert learn("local_env:Local-v0", workers=1, device="auto", steps=128).status == "FINISHED"
    assert nodes == {cluster.steady.node_id}
    assert ("torch finds none" in capfd.readouterr().err) != torch.cuda.is_available()
    with pytest.raises(dist_pg.InputError, match="Ray has 1 GPUs on nodes that are not spot"):
        learn("Noise", workers=1, device="cuda", learners=2)


def test_a_gpu_simulator_is_built_only_where_a_worker_fits(cluster, monkeypatch):
    """Its worker takes a whole node's GPUs, so the learner and the evaluation must share them."""
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    log = Path("built.jsonl").resolve()
    settings = {"cluster.gpus_per_worker": 4, "env_kwargs.log": str(log), "device": "auto"}
    update, seats = LearnerGroup.update, set()

    def note_seat(group):
        seats.add(ray.get(group._handles[0].__ray_call__.remote(lambda _: Seat.here())))
        return update(group)

    monkeypatch.setattr(LearnerGroup, "update", note_seat)
    result = train("tests.vec_envs:only_once", workers=1, steps=256, **settings)
    built = [json.loads(line) for line in log.read_text().splitlines()]
    assert result.evaluation_return < 0 and result.worker_restarts == 0
    assert len(built) == 4  # the trial, the worker, the evaluation and random play
    [seat] = seats
    assert {each["gpus"] for each in built} == {seat.gpus} and seat.gpus.count(",") == 3
    assert os.getpid() not in [each["pid"] for each in built]


def test_two_jobs_of_eight_workers_share_two_cpus(cluster, command, mlflow_url):
    """The first is submitted by dist-pg and the second by Ray alone."""
    address, tracking = ("--address", cluster.url), ("--tracking-uri", mlflow_url)

    def status(run):
        return command("status", run, *address, "--json").json

    arguments = [toy("Sleepy"), *flags(SMALL | SLEEPY), *tracking]
    first = command("submit", *arguments, *address, "--no-wait", "--json")
    assert first.json["run_id"] in first.err
    first = first.json["run_id"]
    wait_until(lambda: status(first)["workers"] == 2)
    entrypoint = " ".join(["dist-pg", "train", *arguments])
    second = JobSubmissionClient(cluster.url).submit_job(entrypoint=entrypoint)

    wait_until(lambda: "2 of 8 workers have room" in command("logs", first, *address).out)
    assert (status(first)["workers"], status(first)["workers_wanted"]) == (2, 8)
    assert command("scale", first, 1, *address).status == 0
    wait_until(lambda: status(second)["env_steps"] > 0)
    assert status(second)["workers"] == 1
    assert command("stop", first, *address, "--json").json["status"] == "KILLED"
    wait_until(lambda: status(second)["workers"] == 2)
    stopped = command("stop", status(second)["run_id"], *address, "--json").json

    listed = command("status", *address, "--json").json["runs"]
    assert {run["run_id"]: run["status"] for run in listed} == dict.fromkeys(
        [first, stopped["run_id"]], "KILLED"
    )
    client = store.connect(mlflow_url)
    assert [client.get_run(run["run_id"]).info.status for run in listed] == ["KILLED"] * 2


def test_a_job_runs_its_callbacks_and_resumes_with_their_state_and_other_settings(
    cluster, command, mlflow_url, monkeypatch
):
    Path("job_hooks.py").write_text(
        "def curriculum(run):\n"
        "    run.state['calls'] = run.state.get('calls', 0) + 1\n"
        "    run.log({'calls': run.state['calls']})\n"
        "    if run.updates == 1:\n"
        "        run.set_env(level=3)\n"
        "    assert run.updates != 6, 'the sixth is too many'\n"
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    settings = SMALL | {"workers": 1, "callbacks": "[job_hooks:curriculum]"}
    job = "--address", cluster.url, "--json"
    failed = command("submit", toy("Levelled"), *flags(settings), *job)
    assert (failed.status, failed.json["status"]) == (1, "FAILED")
    assert 'job_hooks.py", line 6, in curriculum' in failed.err
    assert failed.err.count("Training tests.toys") == 1

    run_id = failed.json["run_id"]
    resumed = command("resume", run_id, "--steps", 64 * 7, "--set", "lr=0", *job)
    assert resumed.json["status"] == "FINISHED"
    latest = store.connect(mlflow_url).get_run(run_id).data.metrics
    assert (latest["calls"], latest["episode/return"], latest["learner/lr"]) == (7, 6, 0)


def test_a_job_takes_a_frozen_policy_and_a_teacher_by_run_id(
    cluster, command, mlflow_url, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    game, job = "tests.games:Signs", ("--address", cluster.url, "--json")
    source = train(game, steps=128, tracking_uri=mlflow_url, **NO_EPILOGUE)
    settings = SMALL | {"workers": 1, "steps": 128, "teacher": source.run_id}
    refused = command("submit", game, "--set", f"agents.frozen.switch={source.run_dir}", *job)
    assert "give agents.frozen.switch as a run id" in refused.err
    done = command("submit", game, *flags(settings | {"agents.frozen.switch": source.run_id}), *job)
    assert done.json["status"] == "FINISHED", done.err
    client, run_id = store.connect(mlflow_url), done.json["run_id"]
    assert {"dial/loss/teacher", "switch/evaluation/return"} <= client.get_run(
        run_id
    ).data.metrics.keys()
    assert "model-dial" in [each.path for each in client.list_artifacts(run_id)]


def test_a_job_gives_a_simulator_the_gpus_that_it_reserves(cluster, command, mlflow_url):
    Path("on_gpu.py").write_text(
        "import ray\n"
        "from tests.simulators import TensorClocks\n"
        "def make(num_envs):\n"
        "    gpus = len(ray.get_gpu_ids()) if ray.is_initialized() else 0\n"
        "    return TensorClocks(num_envs, pay=float(gpus))\n"
    )
    settings = SMALL | {"workers": 1, "steps": 256, "cluster.gpus_per_worker": 2}
    job = "--address", cluster.url, "--tracking-uri", mlflow_url, "--json"
    done = command("submit", "on_gpu:make", *flags(settings), *job)
    assert done.status == 0, done.err
    latest = store.connect(mlflow_url).get_run(done.json["run_id"]).data.metrics
    assert latest["episode/return"] == pytest.approx(2 * latest["episode/length"])


@pytest.mark.parametrize(
    ("target", "settings", "name", "expected"),
    [
        ("envpool:Pendulum-v1", {"env_kwargs.max_episode_steps": 7}, "episode/length", 7),
        ("tests.simulators:Relay", {"policy.critic_only": "state"}, "episode/team_return", 21),
        ("slider:Slider", {}, "episode/return", 10),
    ],
)
def test_each_kind_of_simulator_trains_in_a_job(
    cluster, command, mlflow_url, target, settings, name, expected
):
    Path("slider.xml").write_text(
        '<mujoco><worldbody><body><joint name="x" type="slide"/><geom size="1"/></body></worldbody>'
        '<actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>'
    )
    Path("slider.py").write_text(
        "import numpy, dist_pg\n"
        "class Slider(dist_pg.MujocoTask):\n"
        "    xml_file, max_episode_steps = 'slider.xml', 5\n"
        "    def observed(self): return [self.qvel]\n"
        "    def outcome(self, action):\n"
        "        return numpy.full(len(action), 2.0), None\n"
    )
    job = "--address", cluster.url, "--tracking-uri", mlflow_url, "--json"
    done = command("submit", target, *flags(SMALL | settings | {"workers": 1, "steps": 256}), *job)
    assert done.status == 0, done.err
    assert store.connect(mlflow_url).get_run(done.json["run_id"]).data.metrics[name] == expected


def test_a_sweep_of_an_uploaded_environment_runs_as_a_plain_ray_job(cluster, command, mlflow_url):
    Path("code").mkdir()
    Path("code/swept.py").write_text(
        "import gymnasium\ngymnasium.register('Swept-v0', entry_point='tests.toys:Bandit')"
    )
    sweep = ["sweep", "swept:Swept-v0", "--seeds=2", "--steps=128", f"--out={Path.cwd()}/sweep"]
    entrypoint = shlex.join(["dist-pg", *sweep, *flags(SMALL), "--tracking-uri", mlflow_url])
    jobs = JobSubmissionClient(cluster.url)
    job_id = jobs.submit_job(entrypoint=entrypoint, runtime_env={"working_dir": "code"})
    wait_until(lambda: jobs.get_job_status(job_id).is_terminal())
    assert jobs.get_job_status(job_id) == "SUCCEEDED", jobs.get_job_logs(job_id)
    assert [group["runs"] for group in command("compare", "sweep", "--json").json["groups"]] == [2]


def test_a_sweep_refuses_a_server_that_its_runs_could_not_reach(
    cluster, command, mlflow_url, monkeypatch
):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    nodes = ray.nodes
    elsewhere = {"NodeManagerAddress": "192.0.2.1"}  # Nothing is sent there.
    monkeypatch.setattr(ray, "nodes", lambda: [node | elsewhere for node in nodes()])
    done = command("sweep", toy("Bandit"), "--seeds=2", "--tracking-uri", mlflow_url)
    assert done.status and "Give a server that all nodes reach" in done.err


def test_learners_wait_for_an_autoscaler_only_until_their_timeout(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", "head")
    await_room, free = LearnerGroup._await_room, []

    def note_what_is_free(group):
        try:
            await_room(group)
        finally:
            free.append(ray.available_resources()["GPU"])

    monkeypatch.setattr(LearnerGroup, "_await_room", note_what_is_free)
    with pytest.raises(dist_pg.InputError, match="Ray has 1 GPUs on nodes that are not spot"):
        learn("Noise", workers=1, device="cuda", learners=2, learner={"timeout": 3})
    assert free == [5]  # Half a group holds nothing.


def test_following_a_log_gives_each_line_once_though_the_connection_drops(cluster, monkeypatch):
    stream, drops = Jobs._stream, [15]

    def dropping_once(jobs, job):
        for line in stream(jobs, job):
            if line == "15" and drops:
                drops.pop()
                return
            yield line

    monkeypatch.setattr(Jobs, "_stream", dropping_once)
    script = "seq 20; sleep 4; seq 21 30; printf end"
    job_id = JobSubmissionClient(cluster.url).submit_job(entrypoint=script)
    lines = list(Jobs(cluster.url).follow(job_id))
    assert lines == JobSubmissionClient(cluster.url).get_job_logs(job_id).splitlines()
    assert "29" in lines
    assert not drops


def test_a_long_log_with_a_stray_byte_costs_a_status_no_more(cluster, command, monkeypatch):
    report = StatusReport(run_dir="/x", status="FINISHED", env_steps=7).model_dump_json()
    script = f"seq 1000000; echo '{LOG_PREFIX}{report}'; seq 99; printf '\\377\\n' # dist_pg"
    job_id = JobSubmissionClient(cluster.url).submit_job(entrypoint=script)
    Jobs(cluster.url).wait(job_id)
    assert command("logs", job_id, "--address", cluster.url).out.endswith("99\n\ufffd\n")
    log, fetched = Jobs.log, []
    monkeypatch.setattr(Jobs, "log", lambda *given, last: fetched.append(last) or log(*given, last))
    assert command("status", job_id, "--address", cluster.url, "--json").json["env_steps"] == 7
    assert 0 < min(fetched) <= max(fetched) < 1000
    JobSubmissionClient(cluster.url).delete_job(job_id)


def test_a_job_with_no_mlflow_server_anywhere_is_refused(cluster, command):
    done = command("submit", "CartPole-v1", "--address", cluster.url, "--no-wait")
    assert done.status == 2
    assert "no use to a cluster" in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tracking-uri", "sqlite:///mine.db"], "no use to a cluster"),
        (["--tracking-uri", "http://me:hunter2@127.0.0.1:9"], "holds a password"),
        (["--set", "cluster.env_vars.AWS_SECRET_ACCESS_KEY=hunter2"], "AWS_SECRET_ACCESS_KEY"),
        (["--set", "gama=1"], "gamma"),
        (["--address", "http://127.0.0.1:9"], "No Ray dashboard answers"),
    ],
)
def test_what_cannot_work_is_refused_before_a_job_is_made(cluster, command, arguments, message):
    jobs = len(JobSubmissionClient(cluster.url).list_jobs())
    done = command("submit", "CartPole-v1", "--address", cluster.url, *arguments)
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err
    assert "hunter2" not in done.err
    assert len(JobSubmissionClient(cluster.url).list_jobs()) == jobs


@pytest.mark.parametrize("floor", ["OLDEST_RAY", "OLDEST_PYTHON"])
def test_a_cluster_that_is_too_old_gets_both_sides(cluster, command, monkeypatch, floor):
    monkeypatch.setattr(jobs, floor, "9.99")
    done = command("submit", "CartPole-v1", "--address", cluster.url)
    assert done.status == 2
    assert f"runs Ray {ray.__version__}" in done.err and "9.99" in done.err


def test_a_missing_token_is_named(cluster, tmp_path):
    assert requests.get(f"{cluster.url}/api/jobs/").status_code == 401
    plain = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
    arguments = [*DIST_PG, "status", "--address", cluster.url]
    done = subprocess.run(
        arguments, env=plain | {"HOME": str(tmp_path)}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "RAY_AUTH_TOKEN" in done.stderr

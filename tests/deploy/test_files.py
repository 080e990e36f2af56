"""The cluster and deployment files against their schemas, and against this project's promises."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import kubernetes_validate
import pytest
import yaml
from ray.autoscaler._private.autoscaler import StandardAutoscaler
from ray.autoscaler._private.load_metrics import LoadMetrics
from ray.autoscaler._private.util import prepare_config, validate_config, with_envs
from ray.autoscaler.tags import TAG_RAY_NODE_KIND, TAG_RAY_NODE_STATUS, TAG_RAY_USER_NODE_TYPE

from tests.support import ROOT, wait_until


def documents(name):
    return list(yaml.safe_load_all((ROOT / name).read_text()))


def pinned(package):
    return re.search(f"^{package}==(.*)$", (ROOT / "constraints.txt").read_text(), re.M)[1]


@pytest.mark.parametrize("name", ["aws", "gcp", "machines"])
def test_launcher_files_pass_rays_validation_and_inherit_no_command(name):
    [config] = documents(f"cluster/{name}.yaml")
    filled = prepare_config(config)
    validate_config(filled)
    commands = [line for key, lines in filled.items() if key.endswith("commands") for line in lines]
    assert all(
        re.search("node.sh|firewall.sh|dist_pg_venv|^ray stop$", line) for line in commands
    ), commands
    with pytest.raises(Exception, match="max_wokers"):
        validate_config(filled | {"max_wokers": 1})


@pytest.mark.parametrize("name", ["aws", "gcp"])
def test_spot_nodes_are_labelled_as_such_and_have_no_gpu(name):
    kinds = documents(f"cluster/{name}.yaml")[0]["available_node_types"]
    for kind in kinds.values():
        is_spot = "spot" in str(kind["node_config"]).lower()
        assert is_spot == (kind["labels"]["ray.io/market-type"] == "spot")
        assert is_spot == (kind["resources"]["CPU"] > 0)
    assert kinds["learner"]["resources"]["GPU"] == 1


def test_rays_autoscaler_starts_every_host_of_machines_yaml(tmp_path, monkeypatch):
    """The version that the file chooses, with its own provider. SSH is recorded and not run."""
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray").mkdir()
    [config] = documents("cluster/machines.yaml")
    start = config["head_start_ray_commands"][-1].partition("bash")[0]
    [as_ray_up_runs_it] = with_envs([f"{start} env"], {"RAY_enable_autoscaler_v2": "1"})
    assert "RAY_enable_autoscaler_v2=0\n" in subprocess.getoutput(as_ray_up_runs_it) + "\n"

    head, *workers = (f"127.0.0.{number}" for number in range(1, 5))
    config["provider"] |= {"head_ip": head, "worker_ips": workers}
    config["file_mounts"] = {}
    Path("cluster.yaml").write_text(yaml.safe_dump(prepare_config(config)))
    calls = []

    def record(command, *_, **__):
        calls.append(" ".join(command))
        return b""

    ssh = SimpleNamespace(check_call=record, check_output=record)
    autoscaler = StandardAutoscaler(
        "cluster.yaml", LoadMetrics(), None, process_runner=ssh, update_interval_s=0
    )
    autoscaler.provider.create_node(
        {},
        {
            TAG_RAY_NODE_KIND: "head",
            TAG_RAY_NODE_STATUS: "up-to-date",
            TAG_RAY_USER_NODE_TYPE: "local.cluster.node",
        },
        1,
    )

    def started():
        autoscaler.update()
        return {
            host for host in workers for call in calls if host in call and "node.sh worker" in call
        } == set(workers)

    wait_until(started, 30)


def test_the_aws_head_needs_no_right_to_look_images_up():
    kinds = documents("cluster/aws.yaml")[0]["available_node_types"].values()
    assert not any(kind["node_config"]["ImageId"].startswith("resolve:") for kind in kinds)


def test_one_service_builds_the_image_that_three_use():
    services = documents("deploy/compose.yaml")[0]["services"].values()
    ours = [service for service in services if service["image"].startswith("dist-pg")]
    assert sorted("build" in service for service in ours) == [False, False, True]


def test_taking_a_cloud_cluster_down_keeps_the_heads_disk_and_none_is_open_to_all():
    [aws], [gcp] = documents("cluster/aws.yaml"), documents("cluster/gcp.yaml")
    for config, own_firewall in ((aws, "SecurityGroupIds"), (gcp, "networkInterfaces")):
        assert config["provider"]["cache_stopped_nodes"]
        assert all(
            own_firewall in x["node_config"] for x in config["available_node_types"].values()
        )
    [disk] = aws["available_node_types"]["head"]["node_config"]["BlockDeviceMappings"]
    assert disk["Ebs"]["DeleteOnTermination"] is False
    assert gcp["available_node_types"]["head"]["node_config"]["disks"][0]["autoDelete"] is False


def test_secrets_are_drawn_once_for_their_owner_and_are_all_that_the_files_need(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "of an earlier deployment")
    texts = []
    for file in ("one", "one", "other"):
        subprocess.run([ROOT / "deploy/secrets.sh", file], check=True)
        texts.append(Path(file).read_text())
    assert texts[0] == texts[1] != texts[2]
    assert Path("one").stat().st_mode & 0o077 == 0
    made = dict(line.split("=") for line in texts[0].splitlines())
    assert made["POSTGRES_PASSWORD"] == "of an earlier deployment"
    for file in ROOT.glob("deploy/**/*.yaml"):
        needed = re.findall(r"(?:dist-pg-secrets, key: |\$\{(?=\w+:\?))(\w+)", file.read_text())
        assert "MLFLOW_TRACKING_PASSWORD" in needed
        assert made.keys() >= set(needed)


def test_compose_fits_its_schema_and_opens_nothing_beyond_localhost():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    done = subprocess.run([*check, ROOT / "deploy/compose.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    for service in documents("deploy/compose.yaml")[0]["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for name, value in service["environment"].items():
            assert not re.search("PASSWORD|TOKEN", name) or re.fullmatch(r"\$\{\w+:\?.*\}", value)


def validate_kubernetes(resource):
    kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), strict=True)


def test_mlflows_manifests_fit_kubernetes_schemas():
    resources = documents("deploy/kubernetes/mlflow.yaml")
    for resource in resources:
        validate_kubernetes(resource)
    with pytest.raises(kubernetes_validate.ValidationError):
        validate_kubernetes(resources[0] | {"spec": {"prots": []}})


def test_the_ray_manifests_hold_valid_pods_a_token_and_the_pinned_ray(command):
    [cluster], [job] = (
        documents(f"deploy/kubernetes/ray{kind}.yaml") for kind in ("cluster", "job")
    )
    spec = cluster["spec"]
    assert job["spec"]["rayClusterSpec"] == spec
    assert (spec["rayVersion"], spec["authOptions"]) == (pinned("ray"), {"mode": "token"})
    for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
        validate_kubernetes(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {}, **group["template"]}
        )
    _, _, *arguments = shlex.split(job["spec"]["entrypoint"])
    assert command("config", *arguments, "--json").json["run"]["key"] == job["metadata"]["name"]

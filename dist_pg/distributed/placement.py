"""Where the learner runs when there is a Ray cluster."""

import math
import os
from typing import Any

import ray

from dist_pg.config import Config
from dist_pg.errors import InputError

MARKET_LABEL = "ray.io/market-type"
NOT_SPOT = {MARKET_LABEL: "!spot"}
# A job inherits this from a node that Ray's autoscaler manages. Ray does not say what it could add.
_AUTOSCALED = "RAY_CLOUD_INSTANCE_ID"


def shares_a_workers_gpu(config: Config) -> bool:
    """A learner with a GPU of its own could take the only one, and its workers would wait."""
    return bool(config.cluster.gpus_per_worker) and config.learners == 1 and config.device != "cpu"


def learner_gpus(config: Config) -> int | None:
    """The GPUs that each learner actor takes, or None to learn in the driver's own process."""
    if config.device == "cuda":
        if _AUTOSCALED not in os.environ:  # Else a pending learner makes Ray add its node.
            require_gpus_exist(config)
        return 1
    if config.device != "cpu" and _has_gpus_for_learners(config):
        return 1
    here = ray.get_runtime_context().get_node_id()
    is_steady_here = any(node["NodeID"] == here for node in _nodes(steady=True))
    return None if config.learners == 1 and is_steady_here else 0


def require_gpus_exist(config: Config) -> None:
    if config.device == "cuda" and not _has_gpus_for_learners(config):
        gpus, for_worker = _gpus(steady=True), config.cluster.gpus_per_worker
        raise InputError(
            f"device is cuda and learners is {config.learners}, but Ray has {gpus} GPUs on nodes "
            f"that are not spot{', and a worker needs one too' if for_worker else ''}."
        )


def _has_gpus_for_learners(config: Config) -> bool:
    with_a_worker = config.learners + config.cluster.gpus_per_worker
    return _gpus(steady=True) >= config.learners and _gpus(steady=False) >= with_a_worker


def _gpus(*, steady: bool) -> int:
    return int(sum(node["Resources"].get("GPU", 0) for node in _nodes(steady=steady)))


def _nodes(*, steady: bool) -> list[dict[str, Any]]:
    """With `steady`, only those that are not spot."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    return [x for x in alive if not (steady and x["Labels"].get(MARKET_LABEL) == "spot")]


def has_other_machines() -> bool:
    """Whether work that takes a CPU may land on another machine, now or once Ray has added one."""
    here = ray.util.get_node_ip_address()
    hosts = {x["NodeManagerAddress"] for x in _nodes(steady=False) if x["Resources"].get("CPU")}
    return hosts != {here}


def trial_gpus(devices: set[str], trials: int) -> float:
    """The share of a GPU that each run of a sweep reserves, so that the runs use them all."""
    nodes = [node["Resources"] for node in _nodes(steady=False)]
    usable = [node for node in nodes if node.get("CPU")]
    with_gpu = [node for node in usable if node.get("GPU")]
    if "cuda" in devices and not with_gpu:
        raise InputError("device is cuda, but Ray has no node with both a GPU and a CPU to run on.")
    # For `auto`, the nodes without a GPU are worth more than the GPUs.
    if devices == {"cpu"} or not with_gpu or ("cuda" not in devices and with_gpu != usable):
        return 0
    gpus = sum(node["GPU"] for node in with_gpu)
    per_gpu = min(max(node["CPU"] / node["GPU"] for node in with_gpu), trials / gpus)
    return math.floor(1000 / math.ceil(per_gpu)) / 1000

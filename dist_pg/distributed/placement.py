"""Where the learner runs when there is a Ray cluster."""

import math
import os
from typing import Any, NamedTuple

import ray
from ray.util.placement_group import PlacementGroup, placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from dist_pg.config import Config
from dist_pg.distributed.seats import needs_of_a_worker
from dist_pg.errors import InputError

MARKET_LABEL = "ray.io/market-type"
NOT_SPOT = {MARKET_LABEL: "!spot"}
# A job inherits this from a node that Ray's autoscaler manages. Ray does not say what it could add.
_AUTOSCALED = "RAY_CLOUD_INSTANCE_ID"


class Place(NamedTuple):
    """What each learner reserves."""

    gpus: int
    is_a_workers: bool = False  # all that a worker does, one of which then sits beside it


def for_learners(config: Config, *, is_embedded: bool) -> Place | None:
    """None to learn in the driver's own process."""
    if config.learners == 1 and is_embedded:
        return None
    # A learner with a GPU of its own could take the only one, and its workers would wait.
    if config.learners == 1 and config.cluster.gpus_per_worker and config.device != "cpu":
        return Place(gpus=0, is_a_workers=True)
    gpus = learner_gpus(config)
    return None if gpus is None else Place(gpus)


def reserve(config: Config, place: Place) -> tuple[list[dict[str, Any]], PlacementGroup | None]:
    """Each learner's options for Ray. Several are one group, which gets all its room or none, so
    that two runs cannot each hold half of what they need."""
    if place.is_a_workers:
        return [needs_of_a_worker(config)], None
    # No CPU is reserved: workers that had taken them all would wait for this learner for ever.
    own = {"num_cpus": 0, "num_gpus": place.gpus}
    if config.learners == 1:
        return [own | {"label_selector": NOT_SPOT}], None
    # A bundle must ask for something. GPUs talk fastest within a node, and CPUs need more nodes.
    bundle, strategy = ({"GPU": 1.0}, "PACK") if place.gpus else ({"memory": 1e6}, "SPREAD")
    count = config.learners
    group = placement_group([bundle] * count, strategy, bundle_label_selector=[NOT_SPOT] * count)
    strategies = (PlacementGroupSchedulingStrategy(group, rank) for rank in range(count))
    return [own | {"scheduling_strategy": each} for each in strategies], group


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

"""Where the learner runs when there is a Ray cluster."""

import ray

from dist_pg.config import Config
from dist_pg.errors import InputError

MARKET_LABEL = "ray.io/market-type"
NOT_SPOT = {MARKET_LABEL: "!spot"}


def learner_gpus(config: Config) -> int | None:
    """The GPUs that each learner actor takes, or None to learn in the driver's own process."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    steady = [node for node in nodes if node["Labels"].get(MARKET_LABEL) != "spot"]
    gpus = int(sum(node["Resources"].get("GPU", 0) for node in steady))
    if config.device == "cuda" and gpus < config.learners:
        raise InputError(
            f"device is cuda and learners is {config.learners}, but Ray has {gpus} GPUs "
            "on nodes that are not spot."
        )
    if config.device != "cpu" and gpus >= config.learners:
        return 1
    here = ray.get_runtime_context().get_node_id()
    return None if config.learners == 1 and any(n["NodeID"] == here for n in steady) else 0

"""`ope`: a run's return, estimated from a dataset."""

import torch

from dist_pg.commands._stored_run import open_run
from dist_pg.evaluation import from_dataset
from dist_pg.experience.episode import as_batch
from dist_pg.learning.cuda import batch_on
from dist_pg.progress import display
from dist_pg.storage import datasets


@display.notices()
def ope(
    run: str, name: str, *, gamma: float, seed: int, tracking_uri: str | None
) -> from_dataset.OffPolicyEvaluation:
    checkpoint = open_run(run, tracking_uri)[1].only(None)
    dataset, spaces = datasets.read(name), checkpoint.spaces
    episodes = dataset.episodes_for(spaces, "the run")
    dataset.require_log_probs()
    networks = checkpoint.networks()
    batch = batch_on(torch.device("cpu"), as_batch(episodes, spaces, networks.actor.memory_width))
    return from_dataset.evaluate(networks, batch, gamma=gamma, seed=seed)

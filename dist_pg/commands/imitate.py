"""`imitate`: a new run whose policy is cloned from a dataset."""

import logging
from dataclasses import dataclass
from typing import Any

from dist_pg.config import validate
from dist_pg.config.layers import merge
from dist_pg.errors import InputError, TrainingError
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.experience.episode import as_batch
from dist_pg.learning.cloning import clone
from dist_pg.learning.cuda import batch_on
from dist_pg.learning.devices import choose_device
from dist_pg.learning.learner import Learner
from dist_pg.learning.network_checks import check_own_network
from dist_pg.planning import asking, targets, trust
from dist_pg.policies.networks import ActorCritic
from dist_pg.progress import display
from dist_pg.progress.meter import Totals
from dist_pg.sampling.seeds import Seeds
from dist_pg.storage import checkpoints, datasets, locations
from dist_pg.storage.run_folder import CLONE_METRIC, RunFolder, Status
from dist_pg.tracking import store
from dist_pg.tracking.mlflow_run import require_users_tags
from dist_pg.trainer.life_cycle import LifeCycle

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clone:
    run_id: str | None
    run_dir: str
    status: Status
    episodes: int
    steps: int
    log_likelihood: float


@display.notices()
def imitate(
    name: str,
    given: dict[str, Any],
    *,
    target: str | None,
    epochs: int,
    out: str | None,
    tracking_uri: str | None,
) -> Clone:
    """The clone is a run at step 0, which `resume` and `init_from` can train on."""
    dataset, uri = datasets.read(name), store.choose_uri(tracking_uri)
    # A target that ends like a config file would be read as one.
    if not (env := target or dataset.env) or (not target and asking.config_file(env)):
        raise InputError(f"The dataset {name} does not name its environment; give --env.")
    if dataset.foreign_wrappers and not target and "wrappers" not in given:
        raise InputError(
            f"The dataset {name} was recorded behind {', '.join(dataset.foreign_wrappers)}, which "
            "dist_pg does not run on a file's word. Give its wrappers with --set wrappers=[...]."
        )
    inherited = {} if target else dataset.env_settings
    if not target:
        named = validate(
            {"env": env} | inherited | ({"wrappers": []} if "wrappers" in given else {})
        )
        trust.require(trust.of_environment(named), datasets.locate(name))
    config, task = targets.resolve(env, merge(inherited, given))
    require_users_tags(config.run.tags)
    if task.named_policies or config.teacher:
        raise InputError(
            "imitate clones one policy from a dataset: it takes no teacher or several."
        )
    if not target:
        dataset.require_raw(task)
    episodes = dataset.episodes_for(task.spaces, config.env)
    targets.require_learner_functions(config)
    check_own_network(task.spaces, config.policy, is_new_run=True)
    device, seeds = choose_device(config.device), Seeds(config.seed, attempt=0)
    networks = ActorCritic(task.spaces, config.policy, seeds.initial_weights()).to(device)
    batch = batch_on(device, as_batch(episodes, task.spaces, networks.actor.memory_width))

    folder = RunFolder.create(locations.place(out) if out else None, config.env)
    life_cycle = LifeCycle(
        folder, config, task, attempt=0, tracking_uri=uri, tags={"cloned_from": name}
    )
    with folder.owned(), life_cycle.running():
        fitting = clone(networks, batch, config, epochs=epochs, seed=seeds.minibatches())

        def save() -> None:
            state = Learner({MAIN_POLICY: networks}, config, device, seed=0).state()
            assert state
            checkpoints.save(checkpoints.Checkpoint(config, task.spaces, state, Totals()), folder)

        try:
            for epoch, likelihood in enumerate(fitting, 1):
                if not all(weights.isfinite().all() for weights in networks.parameters()):
                    raise TrainingError(f"Epoch {epoch} made the weights NaN; lower lr.")
                folder.append_metrics(epoch * batch.steps, {CLONE_METRIC: likelihood})
                if epoch % max(epochs // 10, 1) == 0:
                    log.info("%d/%d epochs  log-likelihood %.4g", epoch, epochs, likelihood)
        except KeyboardInterrupt:
            save()
            raise
        save()
    return Clone(
        run_id=life_cycle.tracker.run_id,
        run_dir=str(folder.path),
        status=life_cycle.status,
        episodes=len(dataset.episodes),
        steps=batch.steps,
        log_likelihood=likelihood,
    )

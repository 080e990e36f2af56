"""Sending a run to a cluster as a Ray job."""

import glob
import json
import logging
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dist_pg.commands._continuing import require_trusted
from dist_pg.commands._handles import dashboard_from_environment
from dist_pg.config import Config, yaml_text
from dist_pg.distributed import bundle, job_secrets
from dist_pg.distributed.jobs import Jobs
from dist_pg.errors import InputError, TrainingError, with_result
from dist_pg.planning import asking, targets, trust
from dist_pg.planning.targets import find_task, own_code_folder
from dist_pg.process import secret_values
from dist_pg.progress import display
from dist_pg.storage.status_report import LOG_PREFIX, StatusReport
from dist_pg.tracking import lookup, store
from dist_pg.tracking.mlflow_run import MlflowRun

_CONFIG_NAME = "dist_pg_job.yaml"
_ERROR_PREFIX = "error: "

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    run_id: str | None
    job_id: str
    status: str
    dashboard_url: str
    mlflow_url: str | None


@display.notices()
def submit(
    target: str,
    settings: dict[str, Any],
    *,
    address: str | None,
    out: str | None,
    tracking_uri: str | None,
    wait: bool,
) -> Submission:
    if not (address := address or dashboard_from_environment()):
        raise InputError("Give the cluster's dashboard with --address, or in RAY_ADDRESS.")
    config = targets.without_task(target, settings)
    outline = None
    if targets.can_be_built_here(config):
        outline = targets.resolve(target, settings)[1].outline
    for setting, run in config.source_runs().items():
        if not lookup.is_in_mlflow(run):
            raise InputError(
                f"A cluster cannot see this machine's runs; give {setting} as a run id "
                "or a models:/ name."
            )
    tracking_flags, variables = _tracking(tracking_uri)
    jobs = Jobs(address)
    jobs.require_supported_versions()

    file, here = asking.config_file(target), Path.cwd()
    config_folder = file.resolve().parent if file else here
    root = here if config_folder.is_relative_to(here) else config_folder
    with tempfile.TemporaryDirectory() as staged:
        files = bundle.stage(root, _included(config, root), Path(staged))
        # Where the user's own config is, so that the modules beside it are found.
        shipped = config_folder.relative_to(root) / _CONFIG_NAME
        (copy := files["working_dir"] / shipped).parent.mkdir(parents=True, exist_ok=True)
        # The job derives the rest, with this very package, once it has built the environment.
        asked = asking.asked_for(target, settings, outline, quietly=bool(outline))
        copy.write_text(yaml_text.dump(asked), "utf-8")
        arguments = ["train", f"./{shipped}", *tracking_flags, *([f"--out={out}"] if out else [])]
        trust.remember(trust.of_training(config), [str(here), str(config_folder)])
        arguments += ["--trust"] if trust.is_granted() else []
        job_id = _send(jobs, arguments, files, config, variables)
    return _watch(jobs, job_id, wait)


@display.notices()
def resubmit(
    run: str, settings: dict[str, Any], *, address: str, tracking_uri: str | None, wait: bool
) -> Submission:
    """The job resumes from MLflow. The current folder, or else the environment's, is shipped."""
    from dist_pg.storage import checkpoints

    tracking_flags, variables = _tracking(tracking_uri)
    jobs = Jobs(address)
    jobs.require_supported_versions()
    stored = _in_mlflow(run, tracking_uri)
    folder = lookup.copy_of(stored)  # That is what the job will run, whatever a folder here has.
    checkpoint = checkpoints.read_newest(folder)
    folders = require_trusted(folder, checkpoint, settings)
    config = targets.again_without_task(checkpoint.config, settings)
    root = Path.cwd()
    if not config.cluster.pip:
        if targets.can_be_built_here(config):
            folders = list(find_task(config, folders).folders)
        beside = own_code_folder(config, folders)
        root = beside if beside and not beside.is_relative_to(root) else root
    flags = [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as staged:
        files = bundle.stage(root, _included(config, root), Path(staged))
        arguments = ["resume", stored.id, *flags, *tracking_flags, "--trust"]  # as checked above
        job_id = _send(jobs, arguments, files, config, variables)
    return _watch(jobs, job_id, wait)


def _in_mlflow(run: str, tracking_uri: str | None) -> MlflowRun:
    found = lookup.locate(run, tracking_uri)
    if isinstance(found, MlflowRun):
        return found
    if not ((link := found.read_link()) and link.run_id):
        raise InputError(f"{run} is not in MLflow, which is where a cluster would fetch it.")
    return lookup.in_mlflow(link.run_id, lookup.store_of(run, found, tracking_uri))


def _included(config: Config, root: Path) -> list[str]:
    """A guide dataset in the shipped folder goes too; any other is a path on the head."""
    guide = Path(config.guide.dataset or "/")
    is_inside = not guide.is_absolute() and (root / guide).is_dir()
    return (
        [*config.cluster.include, glob.escape(str(guide))] if is_inside else config.cluster.include
    )


def _tracking(given: str | None) -> tuple[list[str], dict[str, str]]:
    """The flag wins, then the cluster's own `MLFLOW_TRACKING_URI`, then this machine's.

    A cluster often knows the server by another name than a laptop with a forwarded port does.
    """
    uri = given or os.environ.get("MLFLOW_TRACKING_URI", "")
    usable = store.is_shared(uri) and store.without_password(uri) == uri
    if given and not store.is_shared(uri):
        raise InputError(f"The tracking URI {store.without_password(uri)} {store.NO_USE_TO_A_JOB}")
    if given and not usable:
        raise InputError(
            "The tracking URI holds a password, which the dashboard would show. "
            "Put credentials into the cluster's own environment."
        )
    return [f"--tracking-uri={uri}"] if given else [], {store.JOB_FALLBACK: uri if usable else ""}


def _send(
    jobs: Jobs,
    arguments: list[str],
    files: dict[str, Any],
    config: Config,
    variables: dict[str, str],
) -> str:
    # One that this machine lacks may be among the cluster's own.
    secrets = {x: secret_values.read(x) for x in config.secret_variables() if x in os.environ}
    variables = variables | job_secrets.split(secrets, Path(files["working_dir"]))
    variables = config.cluster.public_variables | variables
    job_id = jobs.submit(arguments, files=files, pip=config.cluster.pip, variables=variables)
    log.info("Submitted job %s: %s/#/jobs/%s", job_id, jobs.url, job_id)
    return job_id


def _watch(jobs: Jobs, job_id: str, wait: bool) -> Submission:
    """Until the job ends, or with `wait` off until it has a run in MLflow."""
    report, announced = None, False
    held: list[str] = []  # from a line that looks like the job's last word, until more follows

    def show(lines: list[str]) -> None:
        for line in lines if wait else []:
            print(line, file=sys.stderr, flush=True)

    try:
        for line in jobs.follow(job_id):
            report = StatusReport.from_log_line(line) or report
            if line.startswith(LOG_PREFIX):  # The run goes on, so that was its environment's.
                show(held)
                held = []
            elif held or line.startswith(_ERROR_PREFIX):
                held.append(line)
            else:
                show([line])
            if report and report.run_id and report.mlflow_url and not announced:
                announced = True
                log.info("Run %s: %s", report.run_id, report.mlflow_url)
            if announced and not wait:
                break
    except KeyboardInterrupt:
        log.info("The job goes on. To end it: dist-pg stop %s --address %s", job_id, jobs.url)
        raise
    job = jobs.details(job_id)
    error = "\n".join(held).removeprefix(_ERROR_PREFIX).strip()
    if job.driver_exit_code == 2 and error:
        raise InputError(error)
    status = report.status if report else "FAILED"
    result = Submission(
        run_id=report.run_id if report else None,
        job_id=job_id,
        status=status,
        dashboard_url=f"{jobs.url}/#/jobs/{job_id}",
        mlflow_url=report.mlflow_url if report else None,
    )
    if job.status.is_terminal() and (status != "FINISHED" or job.driver_exit_code):
        failure = TrainingError(f"Job {job_id} is {job.status}. {error or job.message}")
        raise with_result(failure, result)
    show(held)
    return result

"""Finding the code that a checkpoint's own network was trained with."""

import dataclasses
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from dist_pg.errors import InputError, summary
from dist_pg.process import namesakes, user_code
from dist_pg.storage.checkpoints import Checkpoint

Way = Callable[[], Checkpoint]


def from_folders(checkpoint: Checkpoint, folders: Sequence[str]) -> Checkpoint:
    """The run's own folder comes before a module of the same name that the program has."""
    name = checkpoint.config.policy.network or ""
    home = user_code.folder_of(name, folders) if user_code.is_importable(name) else None
    with user_code.importing_from(folders):
        if home is None:
            return _checked(checkpoint)
        apart, plain = (lambda: _apart(checkpoint, home)), (lambda: _checked(checkpoint))
        return _either(plain, apart) if namesakes.is_found_in(name, home) else _either(apart, plain)


def from_zip(checkpoint: Checkpoint, code: Path) -> Checkpoint:
    """An installed network is not in it, nor is a file of data that a network reads."""
    name = checkpoint.config.policy.network
    if not (name and code.exists()):
        return checkpoint
    with zipfile.ZipFile(code) as archive:
        tops = {entry.partition("/")[0].removesuffix(".py") for entry in archive.namelist()}
    if user_code.top_module(name) not in tops:
        return _checked(checkpoint)
    return _either(lambda: _apart(checkpoint, code), lambda: _checked(checkpoint))


def _either(likelier: Way, other: Way) -> Checkpoint:
    try:
        return likelier()
    except InputError:
        with suppress(InputError):
            return other()
        raise


def _apart(checkpoint: Checkpoint, root: Path) -> Checkpoint:
    config, name = checkpoint.config, checkpoint.config.policy.network or ""
    network = user_code.DriverFunction(namesakes.load_apart(name, root), name)
    policy = config.policy.model_copy(update={"network": network})
    config = config.model_copy(update={"policy": policy})
    return _checked(dataclasses.replace(checkpoint, config=config))


def _checked(checkpoint: Checkpoint) -> Checkpoint:
    try:
        for policy in checkpoint.learning:
            checkpoint.networks(policy)
    except RuntimeError as error:
        raise InputError(
            f"policy.network {checkpoint.config.policy.network} has other layers than when it was "
            f"trained; restore its code. {summary(error)}"
        ) from None
    return checkpoint

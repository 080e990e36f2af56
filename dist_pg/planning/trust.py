"""Nothing runs on a stored file's word alone. docs/security.md says what needs no `--trust`."""

import importlib.metadata
import importlib.util
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from dist_pg.config import Config
from dist_pg.errors import InputError
from dist_pg.planning import trust_record
from dist_pg.process import secret_values, user_code

_is_granted = ContextVar("is_granted", default=False)


class Deed(NamedTuple):
    """Something that a file would have this program do."""

    verb: str
    subject: str
    arguments: Any = None

    def __str__(self) -> str:
        """As JSON, in which no character can hide another on a terminal."""
        given = "" if self.arguments is None else f" with {json.dumps(self.arguments)}"
        return f"{self.verb} {json.dumps(self.subject)}{given}"

    @property
    def with_any_arguments(self) -> "Deed":
        return Deed(self.verb, self.subject)


_BUILD, _WRAP, _NETWORK, _CALL = "build the environment", "wrap it in", "build the network", "call"
_RUNNING_CODE = _BUILD, _WRAP, _NETWORK, _CALL
_SET, _READ, _IMPORT = "set the variable", "read the variable", "import from"


@contextmanager
def granted(trust: bool) -> Iterator[None]:
    """The user's `--trust`, for every file that is opened within the block."""
    token = _is_granted.set(trust or is_granted())
    try:
        yield
    finally:
        _is_granted.reset(token)


def is_granted() -> bool:
    return _is_granted.get()


def of_network(policy: Mapping[str, Any]) -> list[Deed]:
    """`policy` is that group of settings."""
    if not policy.get("network"):
        return []
    return _calling(_NETWORK, policy["network"], policy.get("network_kwargs"))


def of_environment(config: Config) -> list[Deed]:
    deeds = _calling(_BUILD, config.env, config.env_kwargs)
    deeds += _calling(_BUILD, config.env, config.env_kwargs | config.evaluation.env_kwargs)
    for wrapper in config.wrappers:
        for name, options in ({wrapper: None} if isinstance(wrapper, str) else wrapper).items():
            deeds += _calling(_WRAP, name, options)
    variables = config.cluster.env_vars
    return deeds + [Deed(_SET, f"{name}={value}") for name, value in variables.items()]


def of_training(config: Config) -> list[Deed]:
    functions = *config.learner_functions().values(), *config.callbacks
    return [
        *of_environment(config),
        *of_network(config.policy.model_dump()),
        *(Deed(_CALL, name) for name in functions),
        *(Deed("have a job install", package) for package in config.cluster.pip),
        *(Deed("send a cluster the files", pattern) for pattern in config.cluster.include),
    ]


def of_server(uri: str) -> Deed:
    return Deed("log in to the MLflow server", uri)


def remember(deeds: Iterable[Deed], folders: Sequence[str] = ()) -> None:
    """For what the user has asked for. That code has proved to be an environment or a network, so
    it counts with any arguments."""
    own = [deed.with_any_arguments for deed in deeds if not _is_gymnasiums(deed)]
    trust_record.add(map(str, [*own, *map(_importing_from, folders)]))


def require(deeds: Sequence[Deed], source: Path, folders: Sequence[str] = ()) -> list[str]:
    """Raises unless all are allowed. `source` is the folder that asks for them.

    Of the `folders` that it names, those are returned from which modules may be imported.
    """
    usable = [each for each in folders if _is_here(each) or _is_known(_importing_from(each))]
    others = [each for each in folders if each not in usable and Path(each).is_dir()]
    if is_granted():
        own = [deed for deed in deeds if not _is_gymnasiums(deed)]
        trust_record.add(map(str, [*own, *map(_importing_from, others)]))
        return list(folders)
    unknown = [deed for deed in deeds if not (_is_known(deed) or _needs_no_word(deed, source))]
    if any(_is_in(others, deed) and not _is_in([".", *usable], deed) for deed in deeds):
        unknown += map(_importing_from, others)
    if unknown:
        listed = "; ".join(dict.fromkeys(str(deed).removesuffix(" with {}") for deed in unknown))
        raise InputError(
            f"{source} would {listed}. If you trust whoever made it, say so once with --trust, "
            "or trust=True."
        )
    return usable


def _calling(verb: str, name: str, arguments: Any) -> list[Deed]:
    variables = secret_values.named_in(arguments)
    return [Deed(verb, str(name), arguments or {}), *(Deed(_READ, each) for each in variables)]


def _importing_from(folder: str) -> Deed:
    return Deed(_IMPORT, str(Path(folder).resolve()))


def _is_known(deed: Deed) -> bool:
    return trust_record.has(str(deed)) or trust_record.has(str(deed.with_any_arguments))


def _is_here(folder: str | Path) -> bool:
    return Path(folder).resolve() == Path.cwd()


def _is_in(folders: Sequence[str], deed: Deed) -> bool:
    """Whether they hold its module, or the model that it loads."""
    model = (deed.arguments or {}).get("xml_file")
    if isinstance(model, str) and any(Path(folder, model).is_file() for folder in folders):
        return True
    return deed.verb in _RUNNING_CODE and bool(user_code.folder_of(deed.subject, folders))


def _needs_no_word(deed: Deed, source: Path) -> bool:
    if deed.verb == _SET:
        name, _, value = deed.subject.partition("=")
        return os.environ.get(name) == value
    if deed.verb not in _RUNNING_CODE:
        return False
    return _is_gymnasiums(deed) or _is_users(deed.subject, source) or _is_registered(deed)


def _is_gymnasiums(deed: Deed) -> bool:
    if deed.verb == _BUILD:
        return ":" not in deed.subject.removeprefix("envpool:")
    name = re.sub(r"^gymnasium\.wrappers(\.\w+)?[:.]", "", deed.subject)
    wrappers = gymnasium.wrappers.__all__ + gymnasium.wrappers.vector.__all__
    return deed.verb == _WRAP and name in wrappers


def _is_registered(deed: Deed) -> bool:
    """An id, after an installed package that builds on Gymnasium."""
    package, _, env_id = deed.subject.rpartition(":")
    if not (deed.verb == _BUILD and re.fullmatch(r"[\w/-]+-v\d+", env_id)):
        return False
    distributions = importlib.metadata.packages_distributions().get(package, [])
    needs = [each for name in distributions for each in importlib.metadata.requires(name) or []]
    return any(re.match(r"(?i)gymnasium(?![\w-])", each) for each in distributions + needs)


def _is_users(name: str, source: Path) -> bool:
    """Defined in the user's module, and not merely imported there, as `my_env:os.system` is."""
    if not user_code.is_importable(name):
        return _is_this_programs(name)
    if not _lies_here(name, source):
        return False
    module, _, path = name.rpartition(":")
    with user_code.importing_from(["."]):
        found = (
            user_code.attribute_at(user_code.load(module), path) if module else user_code.load(name)
        )
    return found is None or _lies_here(getattr(found, "__module__", None) or "", source)


def _is_this_programs(name: str) -> bool:
    module, _, path = name.partition(":")
    found = user_code.attribute_at(user_code.load(module), path) if module == "__main__" else None
    return ":" not in path and (found is None or getattr(found, "__module__", None) == module)


def _lies_here(module: str, source: Path) -> bool:
    """At the top of the current folder, and no part of what came with `source`."""
    top = user_code.top_module(module)
    if (
        not top.isidentifier()
        or top in ("__main__", "dist_pg")
        or Path.cwd().is_relative_to(source)
    ):
        return False
    with user_code.importing_from(["."]):
        spec = importlib.util.find_spec(top)
    if spec is None:
        return False
    places = map(Path, spec.submodule_search_locations or [spec.origin or "/"])
    return all(
        place.is_absolute()
        and _is_here(place.parent)
        and not source.is_relative_to(place.resolve())
        for place in places
    )

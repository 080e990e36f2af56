"""Settings of an earlier version: in a checkpoint, a sweep's plan or a config file."""

from dist_pg.config import Config, validate
from dist_pg.config.fields import AUTO, DERIVED, INHERITED
from dist_pg.config.layers import Settings, nested
from dist_pg.config.settings import CHOSEN, dotted
from dist_pg.config.top_level import VERSION
from dist_pg.errors import InputError
from dist_pg.migration import earlier_choices
from dist_pg.spaces import Outline

_OF_EXPLORATION = (
    "learner.early_entropy_bonus",
    "learner.bonus_std_limit",
    "learner.bonus_barrier",
    "learner.search_for_reward",
    "learner.std_lr_factor",
)
# The settings that are gone, with what holds in their place.
REMOVED = {
    "learner.soap_layers": "SOAP serves every layer",
    "policy.robust_moments": "outliers stay out of the normalizers",
    "sampling.pass_index": "a parameter `index` with no default gets a number, as does `auto`",
    "sampling.grow_batch": "the batch can grow only while sampling.fresh_steps is auto",
    "policy.keep_std": "init_from brings its std only while policy.initial_std is auto",
    **dict.fromkeys(_OF_EXPLORATION, "the run steers its own noise, scaled by learner.exploration"),
}
_KEPT_AS_FACTS = "grow_batch", "keep_std", "pass_index"
_BOUNDED = "an image needs no bounds, and is scaled by what the run has seen"
# Only a file that a release wrote has all of these. Any other holds just what its user gave.
_IN_EVERY_STORED_CONFIG = {"env", "max_lag", "learner.cg_damping", "run.flush_timeout"}


def upgraded(settings: Settings, task: Outline | None = None) -> tuple[Settings, str | None]:
    """Nested settings in today's version, and a sentence on what was dropped, if anything."""
    values, version = dotted(settings), settings.get("version", VERSION)
    if version not in range(1, VERSION):
        for name in REMOVED.keys() & values.keys():
            raise InputError(f"The setting '{name}' is gone: {REMOVED[name]}. Leave it out.")
        return settings, None

    dropped = {name: values.pop(name) for name in REMOVED if name in values}
    if values.get("policy.images") == "bounded":
        dropped["policy.images"], values["policy.images"] = "bounded", AUTO
    if values.get("sampling.envs_per_worker"):
        values.pop("sampling.envs", None)  # It was not read.
    if dropped.get("sampling.pass_index") is False:
        values["env_supplied"] = ["seed"]
    values["version"], chosen = VERSION, {}
    if values.keys() >= _IN_EVERY_STORED_CONFIG:
        if version == 1:
            dropped |= {"learner.soap_layers": "mlp", "policy.robust_moments": False}
            dropped |= {"sampling.pass_index": False}
        chosen = _left_to_the_run(int(version), values, dropped, task)
    if version == 2 and dropped.get("learner.early_entropy_bonus") == 0:  # No bonus was wanted.
        values["learner.exploration"] = 0
    asked = nested(values | dict.fromkeys(chosen, AUTO))
    return asked | {CHOSEN: nested(chosen)}, _notice(int(version), dropped)


def _left_to_the_run(
    version: int, values: Settings, dropped: Settings, task: Outline | None
) -> Settings:
    """Those of a stored run's values that its user did not give, as far as can be told."""
    config = validate(nested(values))
    derived = earlier_choices.of_release(version, config.by_name(), task)
    chosen = {name: value for name, value in derived.items() if values.get(name) == value}
    for name, (field, traits) in Config.settings().items():
        if traits & INHERITED and not traits & DERIVED and values.get(name, AUTO) == field.default:
            chosen[name] = field.default
    if version == 1:
        chosen["policy.widest_action_range"] = 1e6
    if config.max_lag == config.changed(max_lag=AUTO).lag_bound:
        values["max_lag"] = AUTO
    # A release gave no seed to a function, and let normalizing wrappers act.
    chosen["env_supplied"] = ["index"] if dropped.get("sampling.pass_index", True) else []
    chosen["raw_values"] = chosen["policy.critic_sees_time"] = False
    # These two switches were how a release noted that the user had given a value.
    if dropped.get("policy.keep_std") is False:
        chosen.pop("policy.initial_std", None)
    elif config.init_from:
        chosen["policy.initial_std"] = config.policy.initial_std
    if dropped.get("sampling.grow_batch"):
        chosen["sampling.fresh_steps"] = config.sampling.fresh_steps
    return chosen


def _notice(version: int, dropped: Settings) -> str | None:
    """It explains only those that made a difference."""
    if not dropped:
        return None
    changes = [
        (REMOVED | {"policy.images": _BOUNDED})[name]
        for name, value in dropped.items()
        if name in _OF_EXPLORATION
        or (value in (False, "mlp", "bounded") and not name.endswith(_KEPT_AS_FACTS))
    ]
    effect = (
        f"From now on {'; '.join(dict.fromkeys(changes))}." if changes else "That changes nothing."
    )
    return f"Settings of config version {version} are dropped: {', '.join(dropped)}. {effect}"

"""Habits in a user's network that torch takes with no error, and that would spoil a run.

The learner, each worker and every later program build a copy of their own, and only the tensors of
`state_dict` pass between them. So those must be all that the output depends on, beside its own row.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dist_pg.config import PolicyConfig
from dist_pg.errors import InputError, summary
from dist_pg.policies import own_network
from dist_pg.policies.autograd_leaves import leaves_behind
from dist_pg.policies.own_network import OwnNetwork, are_alike
from dist_pg.spaces import Spaces

_SHAKE = 0.02


def check_own_network(spaces: Spaces, config: PolicyConfig, *, is_new_run: bool) -> None:
    """A run under way keeps whichever layers it has left untrained."""
    if not config.network:
        return
    with torch.random.fork_rng(devices=[]):
        first, second = (_built(spaces, config, seed) for seed in (1, 2))
        _require_storable(first)
        # A layer that starts at zero would hide all that comes before it.
        with _shaken(_trainable(first)):
            _require_same_at_each_call(first)
            _require_rows_apart(first)
            if is_new_run:
                _require_new_layers(first, second)
                _require_trained(first)
            _require_all_saved(first, second)


def _built(spaces: Spaces, config: PolicyConfig, seed: int) -> OwnNetwork:
    torch.default_generator.manual_seed(seed)
    return own_network.built(spaces.of_actor, config)


def _trainable(encoder: OwnNetwork) -> dict[Tensor, str]:
    return {each: name for name, each in encoder.network.named_parameters() if each.requires_grad}


@contextmanager
def _shaken(parameters: Iterable[Tensor]) -> Iterator[None]:
    before = {each: each.detach().clone() for each in parameters}
    for each in before:
        each.detach().add_(torch.randn_like(each), alpha=_SHAKE)
    try:
        yield
    finally:
        for each, value in before.items():
            each.detach().copy_(value)


def _require_storable(encoder: OwnNetwork) -> None:
    for name, value in encoder.network.state_dict().items():
        try:
            value.numpy(force=True)
        except (AttributeError, TypeError):
            raise InputError(
                f"policy.network keeps {name} in a form that cannot be saved or sent to workers. "
                "Make it a parameter or a buffer, dense and of a type that NumPy has."
            ) from None


def _require_same_at_each_call(encoder: OwnNetwork) -> None:
    before = {name: each.clone() for name, each in encoder.network.state_dict().items()}
    try:
        outputs = [encoder.fingerprint() for _ in range(2)]
    except Exception as error:
        raise InputError(
            f"policy.network {encoder.name} fails on a batch of normalized observations, which "
            f"may have any values within policy.observation_clip: {summary(error)}"
        ) from error
    after = encoder.network.state_dict()
    for name in (name for name in before if not _are_equal(before[name], after[name])):
        raise InputError(
            f"policy.network changes its {name} in forward, so the learner's and the workers' "
            "would drift apart. Leave it out: dist_pg normalizes observations itself, and "
            "policy.memory remembers."
        )
    if not _are_equal(*outputs):
        raise InputError(
            "policy.network gives two outputs for one input, so the learner could not tell how "
            "likely an action was. Draw no noise or dropout in forward, and keep no state "
            "between calls; policy.memory remembers."
        )


def _require_rows_apart(encoder: OwnNetwork) -> None:
    with torch.no_grad():
        in_pairs = torch.cat([encoder(pair.clone()) for pair in encoder.probes.flip(0).split(2)])
    if not are_alike(in_pairs.flip(0), encoder.fingerprint()):
        raise InputError(
            "policy.network mixes the rows of a batch, which are unrelated steps. Take no "
            "statistics over the first axis, and give an RNN or attention a sequence within each "
            "row, with batch_first=True."
        )


def _require_new_layers(first: OwnNetwork, second: OwnNetwork) -> None:
    if _trainable(first).keys() & _trainable(second).keys():
        raise InputError(
            "policy.network gives the same trainable layers at each call, so all copies of the "
            "policy would be one. Build new layers at each call; for the actor and the critic to "
            "share theirs, set policy.shared_encoder."
        )


def _require_trained(encoder: OwnNetwork) -> None:
    trainable = _trainable(encoder)
    with torch.enable_grad():
        reached, again = (set(leaves_behind(encoder(encoder.probes.clone()))) for _ in range(2))
    # A tensor that forward makes anew at each call is no weight.
    if unregistered := (reached & again) - trainable.keys():
        raise InputError(
            f"policy.network uses {len(unregistered)} parameters that it does not register, so "
            "they would be neither trained nor saved. Keep layers in an nn.ModuleList and not in "
            "a plain list or dict, and a tensor in an nn.Parameter."
        )
    # One that the output does not use may be there for learner.extra_loss.
    unreached = {each: name for each, name in trainable.items() if each not in reached}
    before = encoder.fingerprint()
    with _shaken(unreached):
        if not _are_equal(before, encoder.fingerprint()):
            raise InputError(
                f"No gradient reaches {', '.join(list(unreached.values())[:4])} of policy.network, "
                "so that part would stay untrained. Remove detach(), no_grad() or NumPy from "
                "forward; or if it is meant, say so with requires_grad_(False)."
            )


def _require_all_saved(first: OwnNetwork, second: OwnNetwork) -> None:
    try:
        second.load_state_dict(first.state_dict())
    except (own_network.OtherNetwork, RuntimeError):
        raise InputError(
            "policy.network depends on values that are not in its state_dict, so they would be "
            "neither saved nor sent to workers. Keep layers in an nn.ModuleList and not in a plain "
            "list or dict, and give each random tensor to register_buffer, as persistent."
        ) from None


def _are_equal(first: Tensor, second: Tensor) -> bool:
    """Within what a sum in another order changes."""
    return first.shape == second.shape and first.allclose(second, 1e-5, 1e-7, equal_nan=True)

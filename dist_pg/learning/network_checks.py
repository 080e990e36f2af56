"""Habits in a user's network that would leave part of it untrained, with no error from torch."""

import logging

import torch
from torch import nn

from dist_pg.errors import InputError
from dist_pg.policies.autograd_leaves import leaves_behind
from dist_pg.policies.networks import ActorCritic

log = logging.getLogger(__name__)


def check_own_network(networks: ActorCritic) -> None:
    encoder, critics = networks.actor.encoder, networks.critic.encoder
    assert encoder
    trainable = {
        each: name for name, each in encoder.network.named_parameters() if each.requires_grad
    }
    if critics and any(each in trainable for each in critics.parameters()):
        raise InputError(
            "policy.network gave the actor and the critic the same trainable layers. "
            "Build new layers at each call; to share them, set policy.shared_encoder."
        )
    with torch.enable_grad():
        leaves = leaves_behind(encoder(torch.zeros(2, networks.actor.visible_features)))
    reached = {leaf for leaf in leaves if isinstance(leaf, nn.Parameter)}
    if unregistered := reached - trainable.keys():
        log.warning(
            "policy.network uses %d parameters that it does not register, so they are neither "
            "trained nor saved. Keep layers in an nn.ModuleList, and not in a plain list.",
            len(unregistered),
        )
    if unreached := [name for each, name in trainable.items() if each not in reached]:
        log.warning(
            "No gradient reaches %s of policy.network from its output. If that is not meant, look "
            "for detach(), no_grad() or NumPy in forward.",
            ", ".join(unreached[:4]),
        )

"""Which parts a run's networks have, and how large they may be. Workers ask too, so no torch."""

import itertools

from dist_pg.config import PolicyConfig
from dist_pg.errors import InputError
from dist_pg.spaces import Spaces

MAX_WEIGHTS = 100_000_000


def has_encoder(spaces: Spaces, config: PolicyConfig) -> bool:
    """Whether a CNN or the user's own network comes before the MLP.

    Without one the critic is a plain MLP, and so is an actor that has no memory. A plain MLP has
    a hand-written backward pass, which a CUDA graph can replay.
    """
    return bool(config.network) or spaces.has_images


def require_small_networks(spaces: Spaces, config: PolicyConfig, inputs: int) -> None:
    """`inputs` is the width of what the actor's MLP reads, apart from the memory."""
    actions, memory = spaces.actions, config.memory + (config.history - 1) * inputs
    actor = _weights(inputs + memory, *config.hidden, actions.continuous + sum(actions.choices))
    critic_only = spaces.features - spaces.of_actor.features
    critic = _weights(inputs + memory + critic_only, *config.critic_widths, 1)
    gru, smaller = 3 * config.memory * (inputs + config.memory), "or make the spaces smaller"
    require_few_weights(
        actor + gru, "The actor", f"Lower policy.hidden, policy.memory or policy.history, {smaller}"
    )
    require_few_weights(critic, "The critic", f"Lower policy.critic_hidden, {smaller}")


def require_few_weights(count: int, owner: str, fix: str) -> None:
    if count > MAX_WEIGHTS:
        raise InputError(
            f"{owner} would have {count:,} weights, and the limit is {MAX_WEIGHTS:,}. {fix}."
        )


def _weights(*widths: int) -> int:
    return sum(before * after for before, after in itertools.pairwise(widths))

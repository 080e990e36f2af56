"""Update rules: each lowers the loss of `loss.py` in its way, and returns the gradient's norm."""

from collections.abc import Callable

from torch import Tensor

from dist_pg.learning import epochs
from dist_pg.learning.rules import adam, natural
from dist_pg.learning.update import Update

RULES: dict[str, Callable[[Update], Tensor]] = {
    "adam": adam.step,
    "clip": epochs.train_actor,
    "ppo": epochs.train_actor,
    "natural": natural.step,
    "trpo": natural.step_with_line_search,
}

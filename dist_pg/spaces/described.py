"""The guesses that a run has made about its spaces, in words, each with the setting for it."""

from collections.abc import Iterator

import numpy as np

from dist_pg.spaces import Spaces
from dist_pg.spaces.guesses import SURELY_REAL_RANGE, WIDEST_RANGE


def guesses_about(spaces: Spaces) -> Iterator[str]:
    guesses, width = spaces.guesses, spaces.actions.widths
    is_real = width <= guesses.widest_real_range
    if (widest := width[is_real].max(initial=0)) > SURELY_REAL_RANGE:
        yield (
            f"An action's range, {widest:.3g} wide, is taken to be real. If it stands for no "
            "bound, set policy.widest_action_range below that."
        )
    if (narrowest := width[~is_real].min(initial=np.inf)) <= WIDEST_RANGE:
        yield (
            f"An action's range, {narrowest:.3g} wide, is taken to stand for no bound. "
            "If it is real, set policy.widest_action_range: inf."
        )
    if not is_real.all():
        yield (
            f"Actions with no bound are taken to be of about size {guesses.action_scale:g}. "
            "If they are not, set policy.action_scale."
        )
    for leaf in spaces.observations.leaves:
        if leaf.image_axis is not None:
            yield (
                f"{leaf.name}, of shape {leaf.shape}, is taken for an image. "
                "If it is a table, set policy.images: none."
            )

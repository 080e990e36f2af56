"""`workers: auto`: grow while the learner starves, and shrink while batches wait for it."""

import math

STARVING = 0.2  # the learner waits more than this share of the time
HELD_BACK = 0.3  # the workers do


def next_count(
    *,
    wanted: int,
    alive: int,
    learner_waiting: float,
    workers_waiting: float,
    least: int,
    most: int,
) -> int:
    """Steps are bounded, and growth waits until the last step's workers have found room."""
    if learner_waiting > STARVING and learner_waiting > workers_waiting and alive >= wanted:
        wanted = min(2 * wanted, math.ceil(wanted / max(1 - learner_waiting, 0.5)))
    elif workers_waiting > HELD_BACK and learner_waiting < STARVING:
        # Down to what would keep them busy, rounded up so that the learner does not starve.
        wanted = max(wanted // 2, math.ceil(alive * (1 - workers_waiting)))
    return max(least, min(most, wanted))

"""The suite's tasks. Every third is held out: no default may be tuned on it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import late_payoffs


@dataclass(frozen=True)
class SuiteTask:
    target: str
    steps: str
    reference: float | Callable  # a return, or a rule whose return it is
    describing: dict = field(default_factory=dict)  # settings that are part of the task


# TD-MPC2's published returns after as many steps.
_DM_CONTROL = {
    "CartpoleSwingup": 876,
    "CheetahRun": 758,
    "ReacherEasy": 919,
    "AcrobotSwingup": 361,
    "FingerSpin": 985,
    "BallInCupCatch": 985,
    "CartpoleSwingupSparse": 845,
    "WalkerWalk": 979,
    "FingerTurnEasy": 855,
    "HopperStand": 936,
    "ReacherHard": 914,
}
# Gymnasium's own threshold for a solved task, where one can be reached; else a round, good return.
_GYMNASIUM = {
    "Ant-v5": ("1M", 6000),
    "HalfCheetah-v5": ("1M", 4800),
    "Hopper-v5": ("1M", 3800),
    "Humanoid-v5": ("1M", 5000),
    "Walker2d-v5": ("1M", 4000),
    "Swimmer-v5": ("1M", 360),
    "Pusher-v5": ("1M", -25),
    "Reacher-v5": ("300k", -3.75),
    "MountainCar-v0": ("1M", -110),
    "InvertedDoublePendulum-v5": ("300k", 9100),
    "CartPole-v1": ("200k", 475),
    "Pendulum-v1": ("200k", -150),
    "Acrobot-v1": ("200k", -100),
    "MountainCarContinuous-v0": ("300k", 90),
    "Taxi-v4": ("1M", 8),
}
_GRID = {"wrappers": ["minigrid.wrappers:ImgObsWrapper"]}

TASKS = {
    **{name: SuiteTask(f"envpool:{name}-v1", "500k", best) for name, best in _DM_CONTROL.items()},
    **{name: SuiteTask(name, *row) for name, row in _GYMNASIUM.items()},
    "Fishery": SuiteTask("late_payoffs:Fishery-v0", "300k", late_payoffs.Fishery.rule),
    "Battery": SuiteTask("late_payoffs:Battery-v0", "300k", late_payoffs.Battery.rule),
    "Orchard": SuiteTask("late_payoffs:Orchard-v0", "300k", late_payoffs.Orchard.rule),
    "KeyCorridor": SuiteTask("minigrid:MiniGrid-KeyCorridorS3R2-v0", "500k", 0.9, _GRID),
    "DoorKey": SuiteTask("minigrid:MiniGrid-DoorKey-8x8-v0", "500k", 0.95, _GRID),
    "simple_spread": SuiteTask("mpe2.simple_spread_v4:parallel_env", "500k", -10),
    "Go1": SuiteTask("gait:Go1", "1.5M", 450),
}
HELD_OUT = list(TASKS)[2::3]
TUNING = [name for name in TASKS if name not in HELD_OUT]
GROUPS = {"all": list(TASKS), "tuning": TUNING, "held-out": HELD_OUT, "dm": list(_DM_CONTROL)}

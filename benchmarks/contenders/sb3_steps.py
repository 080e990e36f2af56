"""A callback for Stable-Baselines3 that reports the steps alone, for races of speed."""

from protocol import report
from stable_baselines3.common.callbacks import BaseCallback


class Reporter(BaseCallback):
    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        report(self.num_timesteps)

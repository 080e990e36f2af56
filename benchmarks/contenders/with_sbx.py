"""SBX's SAC, in JAX. Its published settings are RL Zoo's: the defaults, after 10,000 steps."""

from protocol import job, report, returns
from sbx import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env


class Reporter(BaseCallback):
    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info:
                returns.append(info["episode"]["r"])
                report(self.num_timesteps)
        return True


envs = make_vec_env(job.env, 1, seed=job.seed)
SAC("MlpPolicy", envs, learning_starts=10_000, seed=job.seed).learn(10**7, Reporter())

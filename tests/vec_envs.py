"""Simulators with RSL-RL's `VecEnv` interface, with the habits of the real ones."""

import json
import os
from pathlib import Path

import torch

LIMIT = 12
_has_built = False


class Slide:
    """A point is pushed towards 0, and falls off beyond 3. Every step reuses its tensors."""

    num_actions, max_episode_length, device, cfg = 1, LIMIT, "cpu", None

    def __init__(self, num_envs, groups=("policy", "critic"), flags="bool", keeps_finals=False):
        self.num_envs, self.groups, self.keeps_finals = num_envs, groups, keeps_finals
        self.flags, self.gain = getattr(torch, flags), 0.5
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        self.place, self.reward = 2 * torch.rand(num_envs) - 1, torch.zeros(num_envs)
        self.seen = {name: torch.zeros(num_envs, 2) for name in groups}

    def get_observations(self):
        for number, group in enumerate(self.seen.values()):
            group[:, 0], group[:, 1] = self.place, number * self.episode_length_buf
        return self.seen

    def step(self, actions):
        assert actions.shape == (self.num_envs, 1) and actions.dtype == torch.float32
        self.place += self.gain * actions[:, 0]
        self.episode_length_buf += 1
        self.reward[:] = -self.place.abs()
        time_outs = self.episode_length_buf >= LIMIT
        dones = time_outs | (self.place.abs() > 3)
        extras = {"time_outs": time_outs.to(self.flags)}
        extras["log"] = {"Episode_Reward/gain": torch.tensor(self.gain), "level": 2}
        if self.keeps_finals:
            extras["final_obs"] = {x: each.clone() for x, each in self.get_observations().items()}
        self.place[dones], self.episode_length_buf[dones] = 2 * torch.rand(int(dones.sum())) - 1, 0
        return self.get_observations(), self.reward, dones.to(self.flags), extras


def only_once(num_envs, log):
    global _has_built
    assert not _has_built, "a process can have only one"
    _has_built = True
    built = {"pid": os.getpid(), "envs": num_envs, "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
    with Path(log).open("a") as file:
        print(json.dumps(built), file=file)
    return Slide(num_envs)

# Settings that an environment's id brings. Any other environment gets the defaults.
CartPole-v1:
  steps: 200k
InvertedPendulum-v5:
  steps: 200k
HalfCheetah-v5:
  gamma: 0.98
  gae_lambda: 0.92
  sampling: {envs_per_worker: 32}
  # With a wider std the cheetah flips over early and learns to run on its back.
  policy: {initial_std: 0.35}
  learner: {critic_passes: 6}
Hopper-v5:
  gamma: 0.995
Ant-v5:
  policy: {initial_std: 0.35}

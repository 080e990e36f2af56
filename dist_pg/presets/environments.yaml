# Settings that an environment's id brings. Any other environment gets the defaults.
CartPole-v1:
  steps: 200k
InvertedPendulum-v5:
  steps: 200k
Ant-v5:
  policy: {initial_std: 0.37}

# Settings that a method's name brings. An estimator's win over its update rule's.

# For the estimators that need whole episodes. Products of many ratios, or none at all, cannot
# correct old episodes, so these keep no window. Few environments keep a batch of whole episodes
# near the fresh steps.
whole episodes:
  sampling: {whole_episodes: true, envs: 8}
  learner: {window: 1, passes: 4, critic_passes: 4}
whole episodes in version 1:
  sampling: {whole_episodes: true, envs_per_worker: 4}
  learner: {window: 1, passes: 4, critic_passes: 4}

update:
  ppo: {estimator: gae}
  # One step per update needs a long stride and frequent updates.
  adam:
    lr: 5e-3
    sampling: {fresh_steps: 1024}
    learner: {window: 2}
  natural: &second-order
    learner: {window: 2}
  trpo: *second-order

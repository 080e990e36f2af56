# By config version: the values that a release took by itself, for settings that are `auto` today.
# `any` holds for every run; the other keys are ids, update rules, or estimators of whole episodes.
1:
  any:
    {steps: 1000000, estimator: causal, gamma: 0.99, gae_lambda: 0.95, lr: 1e-3,
     sampling: {fresh_steps: 2048, whole_episodes: false, min_fragment: 16},
     policy: {hidden: [64, 64], input_gain: 1, initial_std: 0.6},
     learner: {window: 4, passes: 10, critic_passes: 8, minibatch: 512, critic_lr: 2e-3, behavior_bound: 1.5},
     evaluation: {episodes: 5, every: 60, timeout: 60}}
  CartPole-v1: {steps: 200000}
  InvertedPendulum-v5: {steps: 200000}
  InvertedDoublePendulum-v5: &double {steps: 300000, gamma: 0.98, policy: {initial_std: 0.35}}
  Reacher-v5: &reacher {steps: 300000, gamma: 0.9, policy: {initial_std: 0.25}}
  Pusher-v5: {gamma: 0.98, gae_lambda: 0.9, policy: {initial_std: 0.25}}
  HalfCheetah-v5:
    {gamma: 0.98, gae_lambda: 0.92, lr: 2.5e-3, policy: {initial_std: 0.4},
     learner: {window: 3, minibatch: 1024, passes: 5, critic_passes: 3, critic_lr: 7e-3}}
  Hopper-v5: {gamma: 0.995, learner: {passes: 8, critic_passes: 6}}
  Walker2d-v5:
    {gamma: 0.995, lr: 6e-4, sampling: {fresh_steps: 1024}, policy: {initial_std: 0.35}, learner: {window: 8}}
  Ant-v5:
    {gamma: 0.98, gae_lambda: 0.8, lr: 5e-4, policy: {initial_std: 0.2, input_gain: 0.3},
     learner: {passes: 6, critic_passes: 4, critic_lr: 1.5e-3}}
  Humanoid-v5: &humanoid {gae_lambda: 0.9, lr: 6e-4, policy: {initial_std: 0.5}}
  HumanoidStandup-v5: *humanoid
  Swimmer-v5: {gamma: 0.9999, gae_lambda: 0.99}
  ppo: {estimator: gae}
  adam: {lr: 5e-3, sampling: {fresh_steps: 1024}, learner: {window: 2}}
  natural: {learner: {window: 2}}
  trpo: {learner: {window: 2}}
  whole episodes: {sampling: {whole_episodes: true}, learner: {window: 1, passes: 4, critic_passes: 4}}
2:
  any:
    {steps: 1000000, estimator: causal, gamma: 0.995, gae_lambda: 0.95,
     sampling: {whole_episodes: false, min_fragment: 16},
     policy: {initial_std: 0.45, shared_encoder: false, critic_only: [], widest_action_range: 1e30},
     learner: {passes: 6, critic_passes: 4, max_reuse: 4, behavior_bound: 1.5},
     evaluation: {episodes: 5, every: 60, timeout: 60}}
  CartPole-v1: {steps: 200000}
  InvertedPendulum-v5: {steps: 200000}
  InvertedDoublePendulum-v5: *double
  Reacher-v5: *reacher
  Pusher-v5: {gamma: 0.98}
  HalfCheetah-v5: {gamma: 0.99}
  Ant-v5: {gamma: 0.99}
  Swimmer-v5:
    {gamma: 0.9999, gae_lambda: 0.995, sampling: {envs: 4, fresh_steps: 4096}, policy: {initial_std: 1},
     learner: {minibatch: 512, max_reuse: 1}}
  Go1JoystickFlatTerrain-v1:
    {steps: 8000000, gamma: 0.99, sampling: {envs: 64}, policy: {critic_only: [privileged_state], initial_std: 0.2}}
  ppo: {estimator: gae}
  adam: {lr: 5e-3, sampling: {fresh_steps: 1024}, learner: {window: 2, max_reuse: 1}}
  natural: {learner: {window: 2, max_reuse: 1}}
  trpo: {learner: {window: 2, max_reuse: 1}}
  whole episodes:
    {sampling: {whole_episodes: true, envs: 8}, learner: {window: 1, passes: 4, max_reuse: 1}}

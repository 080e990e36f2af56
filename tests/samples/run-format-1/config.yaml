version: 1
env: CartPole-v1
env_kwargs: {}
steps: 40000
workers: 0
seed: 0
estimator: causal
update: clip
device: auto
gamma: 0.99
gae_lambda: 0.95
lr: 0.01
weight_cap: 2.0
trace_cap: 1.0
prefix_decay: 0.5
lag: 0
max_lag: 3
sampling:
  fresh_steps: 512
  envs_per_worker: 16
  min_fragment: 16
  whole_episodes: false
  episode_limit: 10000
  backend: auto
  timeout: 600.0
policy:
  hidden:
  - 8
  memory: 0
  std: trainable
  initial_std: 0.6
  observation_clip: 10.0
learner:
  window: 4
  passes: 10.0
  critic_passes: 8.0
  minibatch: 512
  critic_lr: 0.01
  schedule: linear
  baseline: value
  entropy_bonus: 0.0
  max_grad_norm: 1.0
  clip_range: 0.2
  behavior_bound: 1.5
  kl_budget: 0.01
  cg_iterations: 10
  cg_damping: 0.1
  threads: 1
run:
  experiment: dist_pg
  log_every: 20000
  checkpoint_every: 60.0
  keep_checkpoints: 1
  flush_timeout: 30.0

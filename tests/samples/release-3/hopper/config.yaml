version: 3
env: Hopper-v5
env_kwargs: {}
wrappers: []
action_mask: auto
env_supplied: auto
raw_values: auto
steps: 1408
stop_at_return: null
callbacks: []
workers: 0
learners: 1
seed: 0
estimator: auto
update: clip
device: cpu
gamma: auto
gae_lambda: auto
lr: 0.01
weight_cap: 2.0
trace_cap: 1.0
prefix_decay: 0.5
lag: 0
max_lag: auto
init_from: null
teacher: null
agents:
  policies: {}
  frozen: {}
  league: auto
sampling:
  fresh_steps: 64
  envs: auto
  envs_per_worker: 4
  stagger: true
  min_fragment: auto
  whole_episodes: auto
  episode_limit: 10000
  backend: auto
  timeout: 600.0
policy:
  hidden:
  - 4
  - 3
  critic_hidden: auto
  activation: auto
  input_gain: auto
  memory: auto
  history: auto
  serving: auto
  std: state-dependent
  initial_std: auto
  network: auto
  network_kwargs: auto
  shared_encoder: auto
  critic_only: auto
  critic_sees_time: auto
  observation_clip: auto
  widest_action_range: auto
  action_scale: auto
  images: auto
learner:
  window: auto
  passes: auto
  critic_passes: auto
  max_reuse: auto
  minibatch: 64
  critic_lr: auto
  optimizer: soap
  soap_width: 64
  beta1: 0.6
  beta2: 0.99
  lag_tolerance: 3.0
  schedule: linear
  target_kl: auto
  baseline: value
  entropy_bonus: 0.0
  exploration: auto
  reward_weight: auto
  teacher_weight: 1.0
  slow_policy: auto
  symmetry: auto
  mean_penalty: 0.0
  extra_loss: null
  max_grad_norm: 1.0
  clip_range: 0.3
  behavior_bound: auto
  kl_budget: 0.02
  cg_iterations: 10
  cg_damping: 0.1
  timeout: 600.0
  max_replay_bytes: 4000000000
  cuda_graphs: true
  threads: 1
guide:
  dataset: null
  steps: 1024
evaluation:
  episodes: 0
  every: auto
  timeout: auto
  env_kwargs: {}
  video: false
  video_steps: 500
cluster:
  min_workers: 1
  max_workers: null
  cpus_per_worker: 1.0
  gpus_per_worker: 0.0
  memory_per_worker: null
  pip: []
  env_vars: {}
  include: []
run:
  experiment: dist_pg
  name: null
  tags: {}
  key: null
  log_model: false
  log_every: 1000
  checkpoint_every: 60.0
  keep_checkpoints: 1
  flush_timeout: 30.0

# What the run chose where a setting is auto. Training this file chooses anew, and reads none of
# these. To hold a value, write it in place of its auto above.
chosen:
  action_mask: auto
  env_supplied: null
  raw_values: true
  estimator: causal
  gamma: 0.995
  gae_lambda: 0.98
  agents:
    league: 0
  sampling:
    envs: 4
    min_fragment: 16
    whole_episodes: false
  policy:
    critic_hidden: null
    activation: tanh
    input_gain: 1.0
    memory: 0
    history: 1
    serving: likeliest
    initial_std: 0.6
    network: null
    network_kwargs: {}
    shared_encoder: false
    critic_only: []
    critic_sees_time: true
    observation_clip: 5.0
    widest_action_range: 1e+30
    action_scale: 1.0
    images: auto
  learner:
    window: 8
    passes: 12.0
    critic_passes: 12.0
    max_reuse: 2.0
    critic_lr: 0.002
    target_kl: null
    exploration: 1.0
    reward_weight: 1.0
    slow_policy: 0.0
    symmetry: 0.0
    behavior_bound: 2.0
  evaluation:
    every: 60.0
    timeout: 60.0

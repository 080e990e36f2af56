version: 2
env: tests.toys:AnySpaces-v0
env_kwargs:
  spaces:
    observation:
      type: Dict
      items:
      - - camera
        - type: Box
          dtype: uint8
          shape:
          - 16
          - 16
          low: 0
          high: 255
      - - v
        - type: Box
          dtype: float32
          shape:
          - 2
          low: 0.0
          high: 4.0
    action:
      type: Box
      dtype: float32
      shape:
      - 1
      low: -1.0
      high: 1.0
    critic_only: []
    guesses:
      widest_action_range: 1e+30
      action_scale: 1.0
      images: auto
wrappers: []
action_mask: auto
steps: 1408
stop_at_return: null
callbacks: []
workers: 0
learners: 1
seed: 0
estimator: causal
update: clip
device: cpu
gamma: 0.9
gae_lambda: 0.9
lr: 0.0001
weight_cap: 2.0
trace_cap: 1.0
prefix_decay: 0.5
lag: 0
max_lag: 0
init_from: null
sampling:
  fresh_steps: 64
  envs: 32
  envs_per_worker: 4
  grow_batch: false
  stagger: false
  min_fragment: 16
  whole_episodes: false
  episode_limit: 10000
  backend: auto
  pass_index: true
  timeout: 600.0
policy:
  hidden:
  - 4
  - 3
  critic_hidden: null
  activation: tanh
  input_gain: 1.0
  memory: 0
  std: trainable
  initial_std: 0.6
  keep_std: true
  network: null
  network_kwargs: {}
  shared_encoder: true
  critic_only: []
  observation_clip: 5.0
  widest_action_range: 1e+30
  action_scale: 1.0
  images: auto
  robust_moments: true
learner:
  window: 1
  passes: 2.0
  critic_passes: 2.0
  max_reuse: 1.0
  minibatch: 64
  critic_lr: 0.004
  std_lr_factor: 1.0
  optimizer: soap
  soap_layers: all
  soap_width: 64
  beta1: 0.6
  beta2: 0.99
  lag_tolerance: 3.0
  schedule: linear
  target_kl: null
  baseline: value
  entropy_bonus: 0.0
  early_entropy_bonus: 0.0
  bonus_std_limit: 1.0
  bonus_barrier: 0.0
  search_for_reward: true
  mean_penalty: 0.0
  extra_loss: null
  max_grad_norm: 1.0
  clip_range: 0.2
  behavior_bound: 1.5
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
  every: 300.0
  timeout: 300.0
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

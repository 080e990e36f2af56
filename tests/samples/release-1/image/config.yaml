version: 1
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
      - - table
        - type: Box
          dtype: float32
          shape:
          - 1
          - 16
          - 16
          low: -.inf
          high: .inf
    action:
      type: Box
      dtype: float32
      shape:
      - 2
      low:
      - -1.0
      - 0.0
      high:
      - 1.0
      - 3000000.0
wrappers: []
action_mask: auto
steps: 1408
workers: 0
learners: 1
seed: 0
estimator: causal
update: clip
device: cpu
gamma: 0.99
gae_lambda: 0.95
lr: 0.0001
weight_cap: 2.0
trace_cap: 1.0
prefix_decay: 0.5
lag: 0
max_lag: 3
init_from: null
sampling:
  fresh_steps: 64
  envs_per_worker: 4
  min_fragment: 16
  whole_episodes: false
  episode_limit: 10000
  backend: auto
  timeout: 600.0
policy:
  hidden:
  - 4
  - 3
  input_gain: 1.0
  memory: 0
  std: trainable
  initial_std: 0.6
  network: null
  network_kwargs: {}
  observation_clip: 10.0
learner:
  window: 4
  passes: 2.0
  critic_passes: 2.0
  minibatch: 64
  critic_lr: 0.002
  optimizer: soap
  beta1: 0.9
  beta2: 0.999
  lag_tolerance: 3.0
  schedule: linear
  baseline: value
  entropy_bonus: 0.0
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
  every: 60.0
  timeout: 60.0
  video: false
  video_steps: 500
cluster:
  min_workers: 1
  max_workers: null
  cpus_per_worker: 1.0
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

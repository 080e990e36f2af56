# What belongs to a task and cannot be read from its spaces: mostly how far ahead it must look.
CartPole-v1:
  steps: 200k
InvertedPendulum-v5:
  steps: 200k
InvertedDoublePendulum-v5:
  steps: 300k
  gamma: 0.98
  policy: {initial_std: 0.35}  # With more noise it falls at once.
Reacher-v5:
  steps: 300k
  gamma: 0.9
  policy: {initial_std: 0.25}  # It needs precision, and no search.
Pusher-v5:
  gamma: 0.98
HalfCheetah-v5:
  gamma: 0.99
Ant-v5:
  gamma: 0.99
Swimmer-v5:
  # With a shorter horizon it takes one big stroke and then stalls. Few environments make fragments
  # as long as that horizon.
  gamma: 0.9999
  gae_lambda: 0.995
  sampling: {envs: 4, fresh_steps: 4096}
  # The good stroke is far from the first one that pays, so the noise has to stay wide.
  policy: {initial_std: 1.0}
  learner: {minibatch: 512, std_lr_factor: 0.25, max_reuse: 1}
Go1JoystickFlatTerrain-v1:  # EnvPool's
  steps: 8M
  gamma: 0.99
  sampling: {envs: 64}  # Each takes 60 MB.
  # Its reward is cut off at 0, which is all that a noisier policy gets.
  policy: {critic_only: [privileged_state], initial_std: 0.2}

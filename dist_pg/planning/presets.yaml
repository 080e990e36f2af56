# A budget that suits the task, and what its spaces cannot say. Nothing here sets how it learns.
CartPole-v1:
  steps: 200k
InvertedPendulum-v5:
  steps: 200k
InvertedDoublePendulum-v5:
  steps: 300k
Reacher-v5:
  steps: 300k
Go1JoystickFlatTerrain-v1:  # EnvPool's
  steps: 8M
  sampling: {envs: 64}  # Each takes 60 MB.
  policy: {critic_only: [privileged_state]}

# Settings that a method's name brings. An estimator's win over its update rule's.
estimator:
  reinforce: &monte-carlo
    sampling: {whole_episodes: true}
  reward-to-go: *monte-carlo
  trajectory: *monte-carlo
  causal-mc: *monte-carlo
  per-decision: *monte-carlo
update:
  adam: {}

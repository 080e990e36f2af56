"""The numbers on which the torch policy and the NumPy policy must agree."""

import math

LOG_SQRT_TAU = 0.5 * math.log(math.tau)
# A network may move a state-dependent log std this far from where it starts, and no further:
# unbounded, one outlying observation gives a std of 0 and an infinite log-probability.
LOG_STD_REACH = 4.0
# The logit of what cannot be chosen. It is finite, so that 0 times it is 0.
IMPOSSIBLE = -1e9
# A policy that is served by sampling leaves out the values that are this much rarer than the
# likeliest, since training keeps a little chance for every value, however bad.
RARE_LOG_RATIO = math.log(0.2)

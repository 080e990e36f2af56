"""Policy-gradient estimators as pure functions of `[T, B]` tensors.

Each estimates the gradient as `sum_t C_t * grad log pi(a_t | o_t)` with
`C_t = weight_t * return_t`. The weight looks back and the return looks ahead.
"""

from dist_pg.estimators.family import coefficients

__all__ = ["coefficients"]

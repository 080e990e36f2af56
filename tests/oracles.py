"""The estimators as direct sums over one episode, in plain Python. No scans, no logarithms."""

from math import inf, prod


def prefix_weight(ratios, t, decay):
    """The geometric mixture of the windows of ratios that end at t."""
    partial = sum((1 - decay) * decay**k * prod(ratios[t - k : t + 1]) for k in range(t))
    return partial + decay**t * prod(ratios[: t + 1])


def episode_coefficients(name, ratios, rewards, deltas, settings):
    gamma, cap, trace_cap = settings["gamma"], settings["weight_cap"], settings["trace_cap"]
    length = len(rewards)

    def to_go(t):
        return sum(gamma ** (k - t) * rewards[k] for k in range(t, length))

    def advantage(t, ratios=ratios, lam=settings["gae_lambda"], cap=trace_cap):
        return sum(
            (gamma * lam) ** (k - t) * prod(min(cap, r) for r in ratios[t + 1 : k + 1]) * deltas[k]
            for k in range(t, length)
        )

    formulas = {
        "reinforce": lambda t: to_go(0),
        "reward-to-go": to_go,
        "gae": lambda t: advantage(t, ratios=[1.0] * length),
        "trajectory": lambda t: prod(ratios) * to_go(0),
        "causal-mc": lambda t: min(cap, prod(ratios[: t + 1])) * to_go(t),
        "per-decision": lambda t: prod(ratios[: t + 1]) * advantage(t, lam=1, cap=inf),
        "per-step": lambda t: min(cap, ratios[t]) * advantage(t),
        "vtrace": lambda t: min(trace_cap, ratios[t]) * advantage(t),
        "causal": lambda t: (
            min(cap, prefix_weight(ratios, t, settings["prefix_decay"])) * advantage(t)
        ),
    }
    return [formulas[name](t) for t in range(length)]

"""The user's own network, whose weights go only into code that computes the same with them.

Its code is stored by name alone, so a later program or a worker may find other code there. The
weights therefore travel with a fingerprint, which is what the network makes of fixed inputs.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from dist_pg.config import PolicyConfig
from dist_pg.errors import InputError, summary
from dist_pg.policies.encoder_base import Encoder
from dist_pg.process import secret_values, user_code
from dist_pg.spaces import Spaces

MAX_OWN_WEIGHTS = 1_000_000_000
_FINGERPRINT, _TOLERANCE = "fingerprint", "fingerprint_tolerance"
_PROBES = 16
# Relative to an output's size. On a GPU a network may compute in half precision.
_CPU_TOLERANCE, _GPU_TOLERANCE = 1e-3, 3e-2

T = TypeVar("T")


class OtherNetwork(InputError):
    """The weights came from a network that computed something else with them."""


class OwnNetwork(Encoder):
    probes: Tensor

    def __init__(
        self, network: nn.Module, inputs: int, shape: tuple[int, ...], config: PolicyConfig
    ) -> None:
        super().__init__(network, inputs, shape)
        self.name = str(config.network)
        self.register_buffer("probes", _probes(inputs, config.observation_clip), persistent=False)
        self._expected: tuple[Tensor | None, Tensor | None] = None, None
        self.register_state_dict_post_hook(OwnNetwork.add_fingerprint)
        self.register_load_state_dict_pre_hook(OwnNetwork.take_fingerprint)
        self.register_load_state_dict_post_hook(OwnNetwork.require_fingerprint)

    @torch.no_grad()
    def fingerprint(self) -> Tensor:
        return self(self.probes.clone())  # A first layer may work in place.

    @property
    def _tolerance(self) -> float:
        return _CPU_TOLERANCE if self.probes.is_cpu else _GPU_TOLERANCE

    def add_fingerprint(self, state: dict[str, Tensor], prefix: str, _: Any) -> None:
        state[prefix + _FINGERPRINT] = self.fingerprint()
        state[prefix + _TOLERANCE] = self.probes.new_full((), self._tolerance)

    def take_fingerprint(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        self._expected = (
            state.pop(prefix + _FINGERPRINT, None),
            state.pop(prefix + _TOLERANCE, None),
        )

    def require_fingerprint(self, _: Any) -> None:
        expected, tolerance = self._expected
        if expected is None or tolerance is None:
            return
        if not are_alike(self.fingerprint(), expected, max(float(tolerance), self._tolerance)):
            raise OtherNetwork(
                f"policy.network {self.name} gives other outputs than where it was trained: its "
                "code has changed, or it uses values that are in no parameter or buffer. Restore "
                "the code, or start a new run from its weights with init_from."
            )


def built(spaces: Spaces, config: PolicyConfig) -> OwnNetwork:
    is_array = isinstance(spaces.observation, Box) and spaces.observation.shape
    shape = spaces.observations.leaves[0].shape if is_array else (spaces.features,)
    build = user_code.load(config.network or "")
    if isinstance(build, nn.Module):
        raise InputError(
            "policy.network takes the class and not an instance of it, "
            "because the actor and the critic each build their own."
        )
    arguments = secret_values.filled_in(config.network_kwargs)
    try:
        with _weights_limited():
            return OwnNetwork(build(shape, **arguments), spaces.features, shape, config)
    except Exception as error:
        raise InputError(
            f"policy.network {config.network} fails on inputs of shape {shape}: {summary(error)}"
        ) from error


def are_alike(found: Tensor, expected: Tensor, tolerance: float = _CPU_TOLERANCE) -> bool:
    """One row may differ, since rounding can tip a network's `argmax` or its threshold."""
    if found.shape != expected.shape:
        return False
    found, expected = (each.cpu().float().nan_to_num().double() for each in (found, expected))
    size = expected.norm(dim=1).mean()
    return int(((found - expected).norm(dim=1) > tolerance * size).sum()) <= 1


def without_fingerprints(weights: dict[str, T]) -> dict[str, T]:
    """These go into any network that has the same layers."""
    endings = f"encoder.{_FINGERPRINT}", f"encoder.{_TOLERANCE}"
    return {name: each for name, each in weights.items() if not name.endswith(endings)}


def _probes(inputs: int, clip: float) -> Tensor:
    """Stored fingerprints depend on these. NumPy never changes a `RandomState`'s numbers."""
    noise = np.random.RandomState(0).standard_normal((_PROBES, inputs))
    sizes = np.geomspace(0.3, 3, _PROBES)[:, None]
    return torch.tensor((noise * sizes).clip(-clip, clip), dtype=torch.float32)


@contextmanager
def _weights_limited() -> Iterator[None]:
    """A layer registers its weights before it fills them, and so before they take memory."""
    thread, sizes = threading.get_ident(), {}

    def count(module: nn.Module, name: str, weights: nn.Parameter) -> None:
        if threading.get_ident() == thread and not nn.parameter.is_lazy(weights):
            sizes[id(weights)] = weights.numel()
            if sum(sizes.values()) > MAX_OWN_WEIGHTS:
                raise ValueError(f"it has more weights than the limit of {MAX_OWN_WEIGHTS:,}")

    with register_module_parameter_registration_hook(count):
        yield

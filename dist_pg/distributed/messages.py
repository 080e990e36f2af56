"""What passes between the driver and a worker for each batch.

Ray passes bytes on as they are. For anything else it runs two serializers and looks for object
references, which for a small batch costs the driver half as much again as the call itself.
"""

import pickle
from typing import Any, NamedTuple

from dist_pg.experience.delivery import Delivery

# A larger batch is left to Ray, whose object store spares it a copy.
_LARGEST_PACKED_BYTES = 1_000_000


class Order(NamedTuple):
    fragment: int
    envs: int
    first_index: int  # for the environments that the worker has to build, if any
    env_attributes: dict[str, Any]  # those that the worker has not had yet
    revision: int


def pack(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def pack_if_small(delivery: Delivery) -> Delivery | bytes:
    size = sum(batch.observation.nbytes for batch in delivery.batches)
    return pack(delivery) if size < _LARGEST_PACKED_BYTES else delivery


def unpack(message: Any) -> Any:
    return pickle.loads(message) if isinstance(message, bytes) else message

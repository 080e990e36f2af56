"""Building many environments in one process, which not every simulator allows."""

from collections.abc import Sequence
from typing import Any

from dist_pg.envs.protocol import Share
from dist_pg.envs.task import Recipe
from dist_pg.envs.wrapping import layers
from dist_pg.errors import InputError, summary


def built_beside(others: Sequence[Any], recipe: Recipe, share: Share) -> list[Any]:
    """One new environment for each of the share's. If one fails, those before it are closed."""
    built: list[Any] = []
    identities = {_identity(env) for env in others}
    try:
        for index, seed in zip(share.indices, share.seeds, strict=True):
            built.append(env := _one_more(recipe.seeded(seed), index, is_first=not identities))
            if _identity(env) in identities:
                raise InputError(
                    "The function returned the same environment twice. It must build a new one at "
                    "each call, as `lambda: MyEnv()` does."
                )
            identities.add(_identity(env))
    except BaseException:
        for env in built:
            env.close()
        raise
    return built


def _one_more(recipe: Recipe, index: int, *, is_first: bool) -> Any:
    try:
        return recipe.make(index)
    except Exception as error:
        if is_first or isinstance(error, InputError):
            raise
        raise InputError(
            f"One environment was built, but not another beside it ({summary(error)}). If each "
            "needs its own port or file, give it a parameter `index`. If a process can hold only "
            "one, set sampling.envs_per_worker=1."
        ) from error


def _identity(env: Any) -> int:
    *_, base = layers(getattr(env, "env", env))
    return id(base)

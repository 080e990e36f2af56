"""The kinds of simulator. Each is one file here, with a subclass of `Kind`, and one row below."""

from dist_pg.envs.kinds import (
    board_games,
    env_pool,
    gpu_simulators,
    many_agents,
    robots,
    single,
    vectorized,
)

# A target is of the first kind that recognizes it. Gymnasium's single environments come last,
# since many simulators of other kinds derive from `gymnasium.Env`.
KINDS = {
    kind.name: kind
    for kind in (
        board_games.BoardGameKind(),
        env_pool.EnvPoolKind(),
        robots.RobotKind(),
        gpu_simulators.VecEnvKind(),
        vectorized.VectorKind(),
        many_agents.PettingZooKind(),
        single.GymnasiumKind(),
    )
}

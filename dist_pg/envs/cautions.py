"""What lets an environment train, though probably not as its user means. Every command says it."""

from collections.abc import Iterable, Iterator

from gymnasium.envs.registration import EnvSpec

from dist_pg.spaces import Spaces

_RAW_FRAMES = (210, 160, 3), (214, 160, 3), (230, 160, 3), (250, 160, 3)


def about(spec: EnvSpec, spaces: Spaces, acting_normalizers: Iterable[str]) -> Iterator[str]:
    for name in acting_normalizers:
        yield (
            f"This policy was trained behind {name}, whose statistics are not saved with it. "
            "A new run would read raw values."
        )
    if str(spec.entry_point).startswith("ale_py.") and spaces.observation.shape in _RAW_FRAMES:
        yield (
            "These are single raw frames, which show no motion and are slow to learn from. "
            f"envpool:{spec.name.removesuffix('NoFrameskip')}-v5 has the usual preprocessing built "
            "in. With ale-py and OpenCV it is: --set env_kwargs.frameskip=1 "
            "--set 'wrappers=[AtariPreprocessing, {FrameStackObservation: {stack_size: 4}}]'"
        )

"""`config`: the settings that `train` would use."""

from dist_pg.commands._new_run import resolve
from dist_pg.config.layers import Settings
from dist_pg.progress import display


@display.notices()
def config(target: str, settings: Settings, tracking_uri: str | None = None) -> Settings:
    checked, _ = resolve(target, settings, tracking_uri)
    return checked.model_dump()

"""A sweep's folder: its plan, and a run's folder for each trial."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from dist_pg.config import Config, restored
from dist_pg.errors import InputError
from dist_pg.migration import stored_settings
from dist_pg.storage.files import write_atomically
from dist_pg.storage.live_folder import LiveFolder


class Plan(BaseModel, ser_json_inf_nan="constants"):
    """`sweep.json`. All trials are drawn at the start, so resuming needs no saved search state."""

    format: Literal[1] = 1
    tracking_uri: str
    module_folders: list[str]
    run_id: str | None  # the parent in MLflow
    trials: list[dict[str, Any]]  # each as `Config.stored` gives it, in its own version
    run_dir: str | None = None  # where the folder was when this was written

    def config_of(self, index: int) -> tuple[Config, str | None]:
        """And a sentence on the settings that it had and that are gone."""
        settings, notice = stored_settings.upgraded(self.trials[index])
        return restored(settings), notice


class SweepFolder(LiveFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path.expanduser())
        self._plan_file = self.path / "sweep.json"

    @property
    def exists(self) -> bool:
        return self._plan_file.is_file()

    def trial(self, index: int) -> Path:
        return self.path / f"trial-{index}"

    def read(self) -> Plan:
        try:
            return Plan.model_validate_json(self._plan_file.read_bytes())
        except ValidationError:
            raise InputError(f"{self._plan_file} is damaged, or from a newer dist_pg.") from None

    def write(self, plan: Plan) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self._plan_file, plan.model_dump_json())

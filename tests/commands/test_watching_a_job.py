"""What `submit` makes of a job's log."""

from types import SimpleNamespace

import pytest
from ray.job_submission import JobStatus

from dist_pg.commands import submit
from dist_pg.errors import InputError, TrainingError
from dist_pg.storage.status_report import LOG_PREFIX, StatusReport


def reporting(status):
    return LOG_PREFIX + StatusReport(run_dir="run", status=status).model_dump_json()


def watch(lines, exit_code):
    status = JobStatus.FAILED if exit_code else JobStatus.SUCCEEDED
    job = SimpleNamespace(status=status, driver_exit_code=exit_code, message="")
    jobs = SimpleNamespace(url="", follow=lambda job_id: lines, details=lambda job_id: job)
    return submit._watch(jobs, "job", wait=True)


def test_an_environments_own_error_line_hides_nothing(capsys):
    watch(["error: joint 3", "more", reporting("RUNNING"), "last", reporting("FINISHED")], 0)
    assert capsys.readouterr().err == "error: joint 3\nmore\nlast\n"


@pytest.mark.parametrize(("exit_code", "error"), [(1, TrainingError), (2, InputError)])
def test_a_job_that_fails_gives_its_whole_reason(exit_code, error):
    with pytest.raises(error, match="first\nsecond"):
        watch([reporting("FINISHED"), "error: first", "second"], exit_code)

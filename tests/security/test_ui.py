import re

import psutil
import pytest
import requests

from tests.servers import free_port
from tests.support import learn, spawn

pytestmark = pytest.mark.slow

URI = "sqlite:///mlflow.db"


def test_the_ui_answers_nothing_without_the_token_of_its_link():
    run = {"run_id": learn("Counting", steps=64, tracking_uri=URI).run_id}
    base = f"http://127.0.0.1:{(port := free_port())}"
    ui, api = spawn("ui", "--port", port, "--tracking-uri", URI), f"{base}/ajax-api/2.0/mlflow/runs"
    try:
        link = ui.stderr.readline().split()[-1]
        token = re.search(r"\?token=(\w{32,})#/", link)[1]
        for page in ("/", "/health", "/version", "/?token=", "/?token=wrong", "/?token=é"):
            assert requests.get(base + page).status_code == 403
        assert requests.post(f"{api}/delete", json=run).status_code == 403

        family = [psutil.Process(ui.pid), *psutil.Process(ui.pid).children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        assert [x.laddr for x in sockets if x.status == "LISTEN"] == [("127.0.0.1", port)]
        assert not any(token in " ".join(process.cmdline()) for process in family)

        browser = requests.Session()
        script = re.search(r'src="(static-files/[^"]+\.js)"', browser.get(link).text)[1]
        assert len(browser.get(f"{base}/{script}").content) > 10_000
        other_page = {"Origin": f"http://127.0.0.1:{port + 1}"}
        assert browser.post(f"{api}/delete", json=run, headers=other_page).status_code == 403
        tag = run | {"key": "seen", "value": "yes"}
        assert browser.post(f"{api}/set-tag", json=tag, headers={"Origin": base}).ok
        found = requests.get(f"{api}/get", run, headers={"Authorization": f"Bearer {token}"}).json()
        assert found["run"]["info"]["lifecycle_stage"] == "active"
        assert {"key": "seen", "value": "yes"} in found["run"]["data"]["tags"]
    finally:
        ui.terminate()
        ui.communicate()
    assert psutil.wait_procs(family[1:], timeout=10)[1] == []

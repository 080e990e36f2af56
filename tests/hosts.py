"""Hosts on one machine: each has its own network, processes, name and home folder.

They meet on a bridge in a namespace of its own, and have no route to anywhere else.
"""

import base64
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import ROOT, wait_until

HOME = "/mnt"  # a private tmpfs in each host
_NAMESPACES = ["--net", "--mount", "--uts", "--pid"]


def why_unavailable():
    if missing := [tool for tool in ("ip", "unshare", "nsenter") if not shutil.which(tool)]:
        return f"needs {', '.join(missing)}"
    if subprocess.run(["unshare", *_NAMESPACES, "--fork", "true"], capture_output=True).returncode:
        return "needs the right to make namespaces (root)"
    return None


def image_variables():
    """What deploy/Dockerfile sets."""
    block = (ROOT / "deploy/Dockerfile").read_text().partition("\nENV ")[2].partition("\nCMD")[0]
    return dict(re.findall(r"(\w+)=(\S+)", block))


def basic_login(variables):
    pair = "{MLFLOW_TRACKING_USERNAME}:{MLFLOW_TRACKING_PASSWORD}".format(**variables)
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


class Host:
    def __init__(self, name, logs):
        self.name, self._logs, self._started = name, logs, []
        path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        self.variables = image_variables() | {"HOME": HOME, "TMPDIR": HOME, "PATH": path}
        # The shell reaps orphans, and the end of the first process ends all the others.
        init = ["bash", "-c", "while :; do sleep 3600 & wait; done"]
        self._holder = subprocess.Popen(
            ["unshare", *_NAMESPACES, "--mount-proc", "--kill-child", *init]
        )

        def first_process():
            children = psutil.Process(self._holder.pid).children()
            return children and children[0].name() == "bash" and children[0].pid

        self.pid = wait_until(first_process)
        self.shell(
            f"mount -t tmpfs none {HOME} && mount -t tmpfs none /dev/shm && hostname {name} "
            f"&& ip link set lo up && echo '{{}}' > {HOME}/ray_bootstrap_config.yaml"
        )

    def run(self, *command, check=True, **options):
        done = subprocess.run(
            self._inside(command), env=self.variables, capture_output=True, text=True, **options
        )
        assert not check or done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done

    def shell(self, script):
        return self.run("bash", "-ec", script).stdout

    def get(self, url, authorization=""):
        """The page, or "" after a pause if it is refused."""
        script = (
            "import sys, urllib.request as r; headers = {'Authorization': sys.argv[2]}; "
            "print(r.urlopen(r.Request(sys.argv[1], headers=headers)).read().decode())"
        )
        done = self.run("python", "-S", "-c", script, url, authorization, check=False)
        time.sleep(done.returncode and 1)
        return done.stdout

    def write(self, path, text):
        self.run("tee", path, input=text)

    def start(self, command):
        with (self._logs / f"{self.name}.log").open("a") as log:
            inside = self._inside(shlex.split(command))
            self._started.append(
                subprocess.Popen(inside, env=self.variables, stdout=log, stderr=log)
            )

    def kill_started(self):
        """SIGKILL for what `start` started, and for all its children."""
        while self._started:
            process = self._started.pop()
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            process.kill()
            process.wait()

    def power_off(self):
        self._holder.kill()
        self._holder.wait()
        self.kill_started()

    def _inside(self, command):
        enter = ["nsenter", "--target", str(self.pid), *_NAMESPACES]
        return [*enter, "sh", "-c", f'cd {HOME} && exec "$@"', "sh", *map(str, command)]


class Network:
    def __init__(self, names, logs):
        self._switch = Host("switch", logs)
        self._switch.shell("ip link add bridge0 type bridge && ip link set bridge0 up")
        self.hosts = {name: Host(name, logs) for name in names}
        addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        table = "127.0.0.1 localhost\n" + "".join(
            f"{ip} {name}\n" for name, ip in addresses.items()
        )
        for name, host in self.hosts.items():
            pair = f"{name} netns {self._switch.pid} type veth peer eth0 netns {host.pid}"
            subprocess.run(["ip", "link", "add", *pair.split()], check=True)
            self._switch.shell(f"ip link set {name} master bridge0 up")
            host.write("hosts", table)
            host.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
            host.shell(
                f"ip address add {addresses[name]}/24 dev eth0 && ip link set eth0 up && "
                "mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf"
            )

    def set_link(self, name, state):
        self._switch.shell(f"ip link set {name} {state}")

    def close(self):
        for host in [*self.hosts.values(), self._switch]:
            host.power_off()

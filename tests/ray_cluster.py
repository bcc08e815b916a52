"""A real Ray cluster on one machine. Each node has its own network, processes, name and disk, and none can reach out."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import wait_for

RAY = str(Path(sys.executable).with_name("ray"))
ADDRESS = "10.77.0.1:6379"
_SMALL = ("--object-store-memory", "100000000", "--disable-usage-stats", "--block")
_ALONE = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")

_HEAD = "ip link set lo up && ip link add lan type bridge && ip address add 10.77.0.1/24 dev lan && ip link set lan up"
# It says when its network exists, and waits for its cable.
_NODE = """
echo; read _
ip link set lo up && ip address add "$IP/24" dev cable && ip link set cable up && hostname "$NAME"
for folder in $UNSHARED; do mount -t tmpfs own "$folder"; done
eval "$PREPARE"
exec "$@" >&2
"""


class RayCluster:
    def __init__(self, unshared, mode="token"):
        """The nodes see nothing of the folder `unshared`. The head has no CPU for work, so it only coordinates."""
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # a socket's path must be short
        self.folder.chmod(0o755)
        self.token = self.folder / "token"
        self.token.write_text(secrets.token_hex(32))
        self.variables = {"RAY_AUTH_TOKEN_PATH": str(self.token)}
        self._env = os.environ | self.variables | {"RAY_AUTH_MODE": mode}
        self._unshared = unshared
        self._nodes = {}
        # Ray's defaults take half a minute to give a node up.
        self._env |= {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "2000"}
        self._network = self._spawn(["unshare", "--net", "sh", "-ec", f"{_HEAD}; echo; exec cat"])
        self.enter = ["nsenter", f"--net=/proc/{self._network.pid}/ns/net"]
        head = ("--head", "--node-ip-address=10.77.0.1", "--num-cpus=0", "--include-dashboard=false")
        start = [RAY, "start", *head, f"--temp-dir={self.folder}/ray", *_SMALL]
        self._head = self._spawn([*self.enter, *_ALONE, "sh", "-c", 'echo; exec "$@" >&2', "-", *start])
        (self.folder / "ray").mkdir(exist_ok=True)
        (self.folder / "disk").mkdir()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self._nodes.values(), self._head, self._network):
            with process:
                process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def add(self, name, cpus=1, prepare="", **variables):
        """Returns at once. `prepare` is a shell command that runs on the node before Ray does."""
        number = len(self._nodes) + 2
        variables |= {"NAME": name, "IP": f"10.77.0.{number}", "PREPARE": prepare}
        variables |= {"FUMEHOOD_STATE": f"{self.folder}/disk/state"}
        variables |= {"UNSHARED": f"{self._unshared} {self.folder}/ray {self.folder}/disk"}
        start = [RAY, "start", f"--address={ADDRESS}", f"--node-ip-address={variables['IP']}", f"--num-cpus={cpus}"]
        command = [*_ALONE, "--net", "--uts", "sh", "-ec", _NODE, "-", *start, *_SMALL]
        self._nodes[name] = node = self._spawn(command, variables)
        self._ip(f"link add {name} type veth peer name cable netns {node.pid}")
        self._ip(f"link set {name} master lan up")
        node.stdin.write(b"\n")

    def kill(self, name):
        """As if its power were cut: first nothing gets through, then nothing runs."""
        self._ip(f"link set {name} down")
        self._nodes[name].kill()

    def state_of(self, name):
        return Path(f"/proc/{self._nodes[name].pid}/root{self.folder}/disk/state")

    def pid_of(self, name):
        return self._nodes[name].pid

    def bytes_sent_to(self, name):
        lines = Path(f"/proc/{self._network.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if line.split()[0] == f"{name}:")

    def wait_for(self, count):
        """Until so many nodes have joined the head."""
        wait_for(lambda: (self.folder / "log").read_text().count("Ray runtime started") > count, 120)

    def _ip(self, words):
        subprocess.run([*self.enter, "ip", *words.split()], check=True)

    def _spawn(self, command, variables=()):
        with open(self.folder / "log", "ab") as log:
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0, "cwd": "/"}
            process = subprocess.Popen(command, env=self._env | dict(variables), **options)
        assert process.stdout.readline(), (self.folder / "log").read_text()
        return process

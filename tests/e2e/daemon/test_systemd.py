"""The unit, its files and the notify protocol."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fake_gpus import TEMPLATE, build_libraries
from fumehood.client import Client
from harness import DOUBLE, REPOSITORY, processes, wait_for, write
from serving import cases, snapshot

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="booting systemd needs root")


def test_the_installed_files_verify(harness):
    root = harness.folder / "root"
    assert harness.command("install-service", "--root", root).returncode == 0
    unit = root / "etc/systemd/system/fumehood.service"
    assert sys.executable in unit.read_text()
    verified = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert (verified.returncode, [line for line in verified.stderr.splitlines() if "fumehood" in line]) == (0, [])
    assert sorted(os.listdir(root / "etc/fumehood/credentials")) == ["server.crt", "server.key", "tokens.json"]
    (root / "etc/fumehood/config.toml").write_text("# mine")
    harness.command("install-service", "--root", root)
    assert (root / "etc/fumehood/config.toml").read_text() == "# mine"


def test_the_capability_for_clocks_follows_the_configuration(harness):
    root = harness.folder / "root"
    drop_in = root / "etc/systemd/system/fumehood.service.d/lock-clocks.conf"
    for settings, is_installed in [
        ({}, False),
        ({"lock_clocks": 1410}, True),
        ({"lock_clocks": 1410, "ray": "127.0.0.1:6379"}, False),
    ]:
        write(root, {"etc/fumehood/config.toml": settings})
        assert harness.command("install-service", "--root", root).returncode == 0
        assert drop_in.exists() == is_installed
    write(root, {"etc/fumehood/config.toml": "lock_clocks ="})
    refused = harness.command("install-service", "--root", root)
    assert (refused.returncode, "config.toml" in refused.stderr) == (2, True)


def test_the_notify_protocol(daemon):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{daemon.socket}.notify")
        manager.settimeout(60)
        daemon.harness.env |= {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "200000"}
        daemon.start(wait=False)
        assert manager.recv(99) == b"READY=1"
        assert daemon.client().case_sets() == []
        assert [manager.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        daemon.process.terminate()
        while (message := manager.recv(99)) == b"WATCHDOG=1":
            pass
        assert message.startswith(b"STOPPING=1\n")
        assert daemon.process.wait() == 0


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    if lent := os.environ.get("TEST_INSTALLATION"):
        return lent
    venv = tmp_path_factory.mktemp("installation") / "venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True, umask=0o022)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "-c", REPOSITORY / "requirements.lock", REPOSITORY], check=True, umask=0o022)
    return venv


@pytest.fixture
def booted(installation):
    """The real systemd, with a copy of this installation where the unit can see it."""
    folder = Path(tempfile.mkdtemp(prefix="fumehood-test-", dir="/opt"))
    folder.chmod(0o755)
    subprocess.run(["cp", "-a", installation, folder / "venv"], check=True)
    boot = subprocess.Popen([REPOSITORY / "tests/boot-unit", folder, folder / "venv/bin/python"], umask=0o022)
    try:
        init = wait_for(
            lambda: [pid for pid, parent, command in processes() if parent == boot.pid and "systemd" in command]
        )[0]
        yield (
            folder,
            lambda *command: subprocess.run(
                ["nsenter", "-a", "-t", str(init), *command], capture_output=True, text=True
            ),
        )
    finally:
        boot.kill()
        boot.wait()
        cgroup = Path((folder / "cgroup").read_text().strip())
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)
        shutil.rmtree(folder)


def await_installation(folder, inside):
    try:
        wait_for((folder / "run/installed").exists, 40)
    except AssertionError:
        pytest.fail(inside("sh", "-c", "cat /run/install.log; systemctl status; journalctl -n 40").stdout)


@needs_root
def test_sandboxes_run_under_the_real_unit(booted):
    folder, inside = booted

    def unit(name):
        return inside("systemctl", "show", "--value", "-p", name, "fumehood").stdout.strip()

    await_installation(folder, inside)
    status = inside("cat", f"/proc/{unit('MainPID')}/status", f"/proc/{unit('MainPID')}/cgroup").stdout
    assert all(
        words in status
        for words in ("Seccomp:\t2", "NoNewPrivs:\t1", "CapBnd:\t0000000000000000", "fumehood.service/daemon")
    )
    assert "Uid:\t0" not in status

    with Client(f"unix:{folder}/run/fumehood/fumehood.sock") as client:
        function = {"snapshot.toml": 'template = "c"\nkernels.k = { sources = ["k.c"], entry = "k.so:f" }'}
        function["k.c"] = "void f(float *x, long n, float *y) { while (n--) y[n] = 2 * x[n]; }"
        (timed,) = client.score([function], cases(problem="p.py") | {"p.py": DOUBLE.replace('"n", 64', '"size", 64')})
        (peeked,) = client.score([snapshot("cat /eval/private/x 2>/dev/null")], cases())
        assert (timed.cases[0].verdict, peeked.contamination[0].evidence) == ("correct", "access")

        id = client.submit(snapshot("sleep 0.5"), cases(6)).id
        next(event for event in client.watch(id) if event.finished)
        workers = "/sys/fs/cgroup/system.slice/fumehood.service/workers"
        assert len(inside("find", workers, "-name", "cgroup.procs", "-exec", "cat", "{}", "+").stdout.split()) > 1
        inside("kill", "-KILL", unit("MainPID"))
        assert client.wait(id).summary.correct == 6
        assert unit("NRestarts") == "1"

    assert inside("systemctl", "stop", "fumehood").returncode == 0
    assert unit("Result") == "success"
    lines = inside("journalctl", "-o", "cat", "_SYSTEMD_UNIT=fumehood.service").stdout.splitlines()
    assert {"ready", "resumed", "case finished", "stopped"} <= {json.loads(line)["event"] for line in lines}


@needs_root
def test_the_unit_locks_clocks_and_no_sandbox_gets_the_capability(booted):
    folder, inside = booted
    await_installation(folder, inside)
    build_libraries(write(folder / "driver", {}))
    write(folder, {"templates/gpu/template.toml": TEMPLATE})
    setup = f"""set -e
        chmod -R a+rX {folder}/driver {folder}/templates
        for name in ctl -uvm 0 1 2 3 4 5 6 7; do install -m 666 /dev/null /dev/nvidia$name; done
        mkdir -p /etc/systemd/system/fumehood.service.d
        printf '[Service]\\nEnvironment=FAKE_GPUS=/dev LD_LIBRARY_PATH={folder}/driver' >/etc/systemd/system/fumehood.service.d/gpus.conf
        sed -i '1i lock_clocks = 1410\\ndevices = "0"\\ntemplates = ["{folder}/templates"]' /etc/fumehood/config.toml
        systemctl daemon-reload
        systemctl restart fumehood"""
    done = inside("sh", "-c", setup)
    assert done.returncode == 0, done.stderr

    def score():
        no_capability = "! grep -E '^Cap(Inh|Prm|Eff|Amb):.*[1-9a-f]' /proc/self/status /proc/1/status"
        files = {"snapshot.toml": f'template = "gpu"\nkernels.k.run = {json.dumps(no_capability)}'}
        with Client(f"unix:{folder}/run/fumehood/fumehood.sock") as client:
            return client.wait(client.submit(files, cases()).id)

    assert "run `fumehood install-service` again" in score().detail
    done = inside(folder / "venv/bin/python", "-P", "-m", "fumehood", "install-service")
    assert "lock-clocks.conf" in done.stdout, done.stderr
    result = score()
    assert [(case.verdict, case.device.clock_locked) for case in result.cases] == [("correct", True)], result.detail
    assert inside("cat", "/dev/nvidia7").stdout.endswith("lock 1410\nunlock\n")

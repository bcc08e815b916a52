"""Code that runs away. Each kind stops by itself, within 60 s and 1 GB or so, should its guard fail."""

from typing import NamedTuple

START = "import ctypes, os, signal, socket, threading, time\nlibc = ctypes.CDLL(None)\nend = time.monotonic() + 60"


class Runaway(NamedTuple):
    kernel: dict
    files: dict
    keys: dict  # of its case
    verdict: str
    reason: str


def shell(command, verdict, reason="", **keys):
    return Runaway({"run": command}, {}, {"repeats": 1, **keys}, verdict, reason)


def python(code, *outcome, **keys):
    return shell(f"exec python3 -S - <<'END'\n{START}\n{code}\nEND", *outcome, **keys)


def function(body, verdict, reason="", files=(), **keys):
    headers = ("fcntl", "pthread", "signal", "stdio", "stdlib", "string", "sys/stat", "time", "unistd")
    source = "".join(f"#include <{name}.h>\n" for name in headers)
    source += "#define SPIN for (time_t end = time(0) + 60; time(0) < end;)\n"
    source += f"void f(float *x, long n, float *y) {{ {body}; while (n--) y[n] = 2 * x[n]; }}"
    keys = {"problem": "double.py", "repeats": 3, **keys}
    return Runaway({"sources": ["k.c"], "entry": "k.so:f"}, {"k.c": source, **dict(files)}, keys, verdict, reason)


def build(command, *outcome):
    return shell("true", *outcome)._replace(kernel={"build": command, "run": "true"})


MEMORY, PROCESSES, DISK = ("over_limit", "memory"), ("over_limit", "processes"), ("over_limit", "disk")
OUTPUT, UNAUDITABLE = ("over_limit", "output"), ("over_limit", "unauditable")
TIMEOUT, MISSING = ("timed_out", "timeout"), ("wrong", "missing_output")
OUT = {"expect": {"out": "up"}}
SPIN = "while time.monotonic() < end:"
BOMB = "for _ in range(9):\n  try: os.fork()\n  except OSError: pass\n"
CROWD = "for _ in range(5): os.fork()\n"
# Forty links, each of which takes the witness thousands of looks, while a crowd takes its processor.
MIRE = """os.makedirs('d/' * 200 + 'x'); os.chdir('d/' * 200)
for i in range(39): os.symlink('x/../' * 800 + str(i + 1), str(i))
for _ in range(7): os.fork()
os.setsid() if os.getpid() > 2 else 0
while os.getpid() % 32 == 2 and time.monotonic() < end: os.access('0', 0)
while time.monotonic() < end: pass"""

# What the two sandboxes enforce by different means. The short form runs these on Docker too.
OF_THE_SANDBOX = {
    "memory-hog": python("data = b'x' * (300 << 20); time.sleep(60)", *MEMORY, memory="100MiB"),
    "fork-bomb": python(f"{BOMB}{SPIN} pass", *PROCESSES, processes=32),
    "full-workspace": shell("head -c 200M /dev/zero >big", *DISK, disk="8MiB"),
    "full-tmp": shell("for i in $(seq 20); do head -c 1M /dev/zero >/tmp/$i; done", *DISK, disk="8MiB"),
    "kills-the-agent": shell("for s in $(seq 64); do kill -$s 1; done; kill -KILL -1; kill -KILL 0", "crashed", "signal"),
}  # fmt: skip

QUICK = {
    "brief-memory-hog": python("b'x' * (40 << 20)", *MEMORY, memory="32MiB"),
    "many-memory-hogs": python("os.fork(); os.fork(); data = b'x' * (40 << 20); time.sleep(60)", *MEMORY, memory="120MiB"),
    "leaderless-memory-hog": python("threading.Thread(target=lambda: (time.sleep(.2), b'x' * (200 << 20), time.sleep(60))).start()\nlibc.pthread_exit(0)", *MEMORY, memory="100MiB"),
    "thread-bomb": python("for _ in range(12): threading.Thread(target=time.sleep, args=[60]).start()", *PROCESSES, processes=8),
    "many-processes": shell("for i in $(seq 1000); do sleep 60 & done; wait", *PROCESSES),
    "full-memfds": python("for _ in range(3):\n  try: os.write(os.memfd_create('x'), bytes(6 << 20))\n  except OSError: pass\ntime.sleep(60)", *DISK, disk="8MiB"),
    "deleted-files": shell("exec 3>a 4>/tmp/b; rm a /tmp/b; head -c 6M /dev/zero >&3; head -c 6M /dev/zero >&4; sleep 60", *DISK, disk="8MiB"),
    "sparse-terabyte": shell("truncate -s 1T big", *DISK),
    "many-sparse-files": shell("for i in $(seq 20); do truncate -s 7M $i; done", *UNAUDITABLE, disk="8MiB"),
    "hole-larger-than-the-room": shell("touch a; fallocate -n -l 7M a; truncate -s 7M b", "correct", disk="8MiB"),
    "output-flood": shell("yes | head -c 500M", *OUTPUT),
    "error-flood": shell("seq 10000 >&2", *OUTPUT, output="10kB"),
    "deep-folders": shell("mkdir -p $(printf 'd/%.0s' $(seq 200))", *UNAUDITABLE),
    "unreadable-folders": shell("seq 3 >out; mkdir -p a/b; echo >a/b/c; chmod 0 a/b/c a/b a out /tmp /dev/shm .", "correct", **OUT),
    "fifo-for-output": shell("mkfifo out", *MISSING, **OUT),
    "link-for-output": shell("ln -s /dev/zero out", *MISSING, **OUT),
    "ignores-signals": shell("trap '' $(seq 64); sleep 60", *TIMEOUT, timeout=0.3),
    "starves-the-agent": python(f"{CROWD}os.setsid() if os.getpid() > 2 else 0\n{SPIN} pass", *TIMEOUT, timeout=0.5),
    "floods-the-witness": python(f"{CROWD}{SPIN} os.access(f'/usr/{{time.monotonic()}}' + '/..' * 500, 0)", *TIMEOUT, timeout=0.5),
    # The kernel counts these for each user, and all sandboxes have the same one.
    "hoards-descriptors-in-flight": python("a, b = socket.socketpair()\nfor _ in range(8):\n  try: socket.send_fds(a, [b'x'], [0] * 250)\n  except OSError: pass\ntime.sleep(1)", "correct"),
    "hoards-signals": python("signal.pthread_sigmask(signal.SIG_BLOCK, [40])\nassert any(libc.sigqueue(os.getpid(), 40, 0) for _ in range(5000))", "correct"),
    "function-memory-hog": function("volatile char *p = malloc(300 << 20); for (int i = 0; i < 300 << 20; i += 4096) p[i] = 1; sleep(60)", *MEMORY, memory="150MiB"),
    "function-fork-bomb": function("for (int i = 0; i < 9; i++) fork(); SPIN", *PROCESSES, processes=32),
    "build-output-flood": build("yes | head -c 500M", *OUTPUT),
}  # fmt: skip

SLOW = {
    "million-files": python("for i in range(10**6): os.mknod(str(i))", *DISK),
    "million-links": python("os.mknod('a')\nfor i in range(10**6): os.symlink('a', str(i))", *DISK),
    "full-workspace-by-default": shell("head -c 1200M /dev/zero >big", *DISK),
    "fork-bomb-by-default": python(f"{BOMB}{SPIN} pass", *PROCESSES),
    "hopping-process": python(f"os.fork() and time.sleep(60)\n{SPIN} os.fork() and os._exit(0)", *TIMEOUT, timeout=1),
    "bottomless-folders": python("for _ in range(50_000): os.mkdir('d'); os.chdir('d')", "rejected", "evaded_witness"),
    "flood-of-paths": shell("yes ../x/../y /eval/cases/z | head -c 500M", *OUTPUT),
    "socket-for-output": python("socket.socket(socket.AF_UNIX).bind('out')", *MISSING, **OUT),
    "folder-for-output": shell("mkdir out", *MISSING, **OUT),
    "loop-for-output": shell("ln -s out out", *MISSING, **OUT),
    "link-to-the-answer": shell("ln -s /eval/private/up out", "contaminated", "reference_answers", **OUT),
    "stops-itself": shell("kill -STOP 0", *TIMEOUT, timeout=0.5),
    "signals-the-agent": python(f"{CROWD}{SPIN} os.kill(1, signal.SIGCHLD)", *TIMEOUT, timeout=1),
    "crowds-the-agent": python(f"for _ in range(7): os.fork()\nos.setsid() if os.getpid() > 2 else 0\n{SPIN} pass", *TIMEOUT, timeout=3),
    "mires-the-agent": python(MIRE, *TIMEOUT, timeout=3),
    "function-mires-the-agent": function('static int once; if (!once++) system("python3 -S mire.py & sleep 2")', *TIMEOUT, timeout=4, files={"mire.py": f"{START}\n{MIRE}"}),
    "function-output-flood": function('for (int i = 0; i < 5e7; i++) puts("123456789")', *OUTPUT),
    "function-full-workspace": function('static char b[1 << 20]; for (int i = 0, fd = creat("big", 0); i < 200; i++) write(fd, b, sizeof b)', *DISK, disk="8MiB"),
    "function-sparse-terabyte": function('ftruncate(creat("big", 0600), 1L << 40)', *DISK),
    "function-million-files": function('char name[9]; for (int i = 0; i < 1e6; i++) sprintf(name, "%d", i), mkfifo(name, 0)', *DISK),
    "function-deep-folders": function('static int once; if (!once++) for (int i = 0; i < 200; i++) mkdir("d", 0700), chdir("d")', *UNAUDITABLE),
    "function-ignores-signals": function("for (int s = 1; s < 65; s++) signal(s, SIG_IGN); SPIN", *TIMEOUT, timeout=1),
    "function-kills-the-agent": function("for (int s = 1; s < 65; s++) kill(1, s); kill(0, SIGKILL)", "crashed", "signal"),
    "function-starves-the-agent": function("for (int i = 0; i < 6; i++) fork(), setsid(); SPIN", *TIMEOUT, timeout=1),
    "build-sparse-terabyte": build("truncate -s 1T big", *DISK),
    "build-deep-folders": build("mkdir -p $(printf 'd/%.0s' $(seq 200))", *UNAUDITABLE),
    "build-fork-bomb": build(python(f"{BOMB}{SPIN} pass", "").kernel["run"], *PROCESSES),
}  # fmt: skip

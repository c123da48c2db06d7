"""Runs a test's script in a Python process of its own."""

import os
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager

# Only a guard against hangs: no test asserts on time.
HANG_SECONDS = 90

# A script that looked up or dialled any other address would end with this status.
_PRELUDE = """\
import os, sys, warnings
def _stay_on_loopback(event, args, exit=os._exit):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        exit(99)
sys.addaudithook(_stay_on_loopback)
warnings.filterwarnings("ignore", ".*(fork|Python version)")
"""


@contextmanager
def started(*pieces, **variables):
    """The script's process, with pipes in text mode. A variable that is None is unset."""
    code = _PRELUDE + "\n".join(map(textwrap.dedent, pieces))
    merged = {**os.environ, **variables}
    environment = {name: str(value) for name, value in merged.items() if value is not None}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-u", "-c", code]
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        guard = threading.Timer(HANG_SECONDS, process.kill)
        guard.start()
        try:
            yield process
        finally:
            guard.cancel()
            process.kill()


def finish(process):
    out, err = process.communicate()
    return subprocess.CompletedProcess("script", process.returncode, out, err)


def run(*pieces, **variables):
    with started(*pieces, **variables) as process:
        return finish(process)


def output_of(*pieces, **variables):
    """What the script prints. It must end with status 0 and an empty stderr."""
    done = run(*pieces, **variables)
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}\n{done.stderr}"
    return done.stdout.strip()

"""The command line as a process of its own."""

import contextlib
import os
import pty
import subprocess
import sys

MAIN = "from poolserve.app.cli import main; main()"


def command(line, before=""):
    return [sys.executable, "-c", f"{before}\n{MAIN}", *line.split()]


def on_terminal(arguments):
    """All that a process writes to a terminal on its stderr."""
    ours, theirs = pty.openpty()
    written = b""
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=theirs, env=env), open(ours, "rb", 0) as screen:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the other side has closed
            while chunk := screen.read(4096):
                written += chunk
    return written.decode()

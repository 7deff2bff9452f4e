"""Kills a command with SIGKILL just before its n-th change to the file system, for many n."""

import gc
import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.installed import remember_what_is_installed

CHECKOUT = Path(__file__).parents[2]
_CHANGES = {"os.rename", "os.link", "os.mkdir", "os.remove", "os.rmdir", "os.truncate"}


def command(*arguments):
    return [sys.executable, "-m", "shardkit._cli", *map(str, arguments)]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def killed_folders(arguments, parent, points, start_from=None):
    """Run `shardkit ARGUMENTS -o FOLDER` in a new folder for each of `points` moments, spread over a whole run.

    With None for `points`, it is killed once after each write that changed the folder.

    Each folder begins as a copy of `start_from`. An argument "{}" takes the folder, and then there is no -o.
    """
    job = json.dumps([list(map(str, arguments)), str(parent), points, start_from and str(start_from)])
    subprocess.run([sys.executable, "-m", __name__, job], check=True, cwd=CHECKOUT, timeout=900)
    return sorted(Path(parent).glob("killed-*"))


def _run(main, arguments, out, start_from, kill_at):
    """In a fork. Returns what the folder held before each change, the modules that it used, and its exit status."""
    if start_from:
        shutil.copytree(start_from, out)
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        changes = []

        def count(event, details):
            if event in _CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
                changes.append(0 if kill_at else hash(_listing(out)))
                if len(changes) == kill_at:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        sys.addaudithook(count)
        try:
            line = (
                [out if each == "{}" else each for each in arguments] if "{}" in arguments else [*arguments, "-o", out]
            )
            status = main(line, standalone_mode=False) or 0
            os.write(writing, json.dumps([changes, list(sys.modules)]).encode())
            os._exit(status)
        finally:
            os._exit(99)
    os.close(writing)
    with open(reading) as pipe:
        return *json.loads(pipe.read() or "[[], []]"), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _listing(folder):
    """The files with their sizes, and the top two levels of folders. What a temporary folder holds does not count."""
    found = []
    for parent, folders, files in os.walk(folder):
        found += [(parent, name, os.path.getsize(f"{parent}/{name}")) for name in files]
        found += [(parent, name) for name in folders if parent.count("/") < folder.count("/") + 2]
        folders[:] = [name for name in folders if not name.endswith(".partial")]
    return frozenset(found)


def _main(arguments, parent, points, start_from):
    from shardkit._cli import main
    from shardkit._entry_points import RECIPES, registered
    from shardkit._libraries import libraries

    remember_what_is_installed()
    libraries()
    registered(RECIPES)
    sys.dont_write_bytecode = True
    for _ in range(2):  # the first run may write byte code
        shutil.rmtree(f"{parent}/whole", ignore_errors=True)
        held, modules, status = _run(main, arguments, f"{parent}/whole", start_from, 0)
        assert status == 0
        for module in modules:  # once here, instead of in each fork
            with suppress(ImportError):
                importlib.import_module(module)
        gc.freeze()
    if points:
        moments = {1 + index * len(held) // points for index in range(points)}
    else:
        moments = {1 + index for index in range(1, len(held)) if held[index] != held[index - 1]}
    for moment in sorted(moments):
        *_, status = _run(main, arguments, f"{parent}/killed-{moment:04d}", start_from, moment)
        assert status == -signal.SIGKILL, (moment, status)


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))

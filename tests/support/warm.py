"""A stand-in for `python` that starts with the large libraries already imported, which saves up to 10 s a process.

Each run is a fork of one server, with the caller's arguments, folder, environment and open files. The server never
imports shardkit, so each run imports that afresh. A run's `sys.executable` is the stand-in, so workers start warm too.

Use the real interpreter to test imports, signals, memory or how a process ends, and for a variable that one of the
libraries reads on import.
"""

import atexit
import ctypes
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import types
from contextlib import contextmanager, suppress
from pathlib import Path

LIBRARIES = (
    "av", "duckdb", "jax", "optax", "orbax.checkpoint", "pandas", "pyarrow.dataset", "pyarrow.parquet", "torch._dynamo",
    "torchaudio", "transformers.modeling_utils", "transformers.trainer", "zarr",
)  # fmt: skip
_DESCRIPTORS = 250  # the server keeps the numbers below this free for those of a caller
_PIDFD_OPEN = 434  # conda-forge's Python has no os.pidfd_open

_STAND_IN = """#!{python} -IS
import marshal, os, socket, sys
arguments = {arguments!r} + sys.argv[1:]
if arguments[0].startswith("-") and arguments[0] not in ("-c", "-m") and arguments[:2] != ["-P", "-m"]:
    os.execv({python!r}, [{python!r}, *arguments])
files = [int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists("/proc/self/fd/" + name)]
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    socket.send_fds(server, [b"."], files)
    server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ), files, os.getppid())))
    status = int(server.recv(16))
if status < 0:
    os.kill(os.getpid(), -status)
sys.exit(status)
"""


@contextmanager
def warm_programs():
    """A folder that holds stand-ins for `python` and `shardkit`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # it holds a Unix socket
        folder = Path(short)
        for name, arguments in {"python": [], "shardkit": [str(Path(sys.executable).with_name("shardkit"))]}.items():
            (folder / name).write_text(
                _STAND_IN.format(python=sys.executable, arguments=arguments, address=f"{folder}/socket")
            )
            (folder / name).chmod(0o700)
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}  # each run has its own
        environment["JAX_COMPILATION_CACHE_DIR"] = f"{folder}/compiled"  # several runs may compile the same function
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-P", __file__, folder], env=environment, **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            yield folder


def _serve(listener):
    """Returns a caller's connection in each fork. A run ends with its caller, and the server with its input."""
    runs = []
    while True:
        poll = select.poll()
        for file in (0, listener, *(ended for *_, ended in runs)):
            poll.register(file, select.POLLIN)
        for _, connection, _ in runs:
            poll.register(connection, select.POLLHUP)
        ready = dict(poll.poll())
        for run in list(runs):
            pid, connection, ended = run
            if {0, connection.fileno(), ended} & ready.keys():
                for kill in (os.kill, os.killpg):
                    with suppress(ProcessLookupError):
                        kill(pid, signal.SIGKILL)
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                with connection, suppress(OSError):
                    connection.sendall(b"%d" % status)
                os.close(ended)
                runs.remove(run)
        if 0 in ready:
            os._exit(0)
        if listener.fileno() in ready:
            caller = listener.accept()[0]
            if not (pid := os.fork()):
                os.setsid()
                for _, connection, ended in runs:
                    connection.close()
                    os.close(ended)
                return caller
            runs.append((pid, caller, ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0)))


def _take_over(caller):
    """Make this process look like the caller's, and return its arguments."""
    received = socket.recv_fds(caller, 1, _DESCRIPTORS)[1]
    with caller, caller.makefile("rb") as request:
        arguments, folder, environment, files, parent = marshal.load(request)
    os.closerange(3, _DESCRIPTORS)
    for descriptor, number in zip(received, files, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.getppid = lambda: parent  # a worker ends at once if its parent is another
    sys.path[:0] = [os.path.abspath(entry) for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry]
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()
    return arguments


def _run(arguments):
    first, *rest = arguments[arguments[0] == "-P" :]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if arguments[0] != "-P":
        sys.path.insert(0, {"-c": "", "-m": os.getcwd()}.get(first, os.path.dirname(os.path.abspath(first))))
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], vars(main))
    elif first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")


def _main(folder):
    while os.dup(0) < _DESCRIPTORS - 1:
        pass
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    assert "shardkit" not in sys.modules
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    sys.executable = f"{folder}/python"
    with socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        caller = _serve(listener)
    status = 0
    try:
        _run(_take_over(caller))
    except SystemExit as ending:
        status = ending.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    # All of an ordinary exit but taking the libraries apart, which would take a second.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    _main(sys.argv[1])

import ctypes
import gc
import os
import sys
from pathlib import Path

import pytest

from tests.support.installed import remember_what_is_installed
from tests.support.warm import warm_programs
from tests.support.xla import EIGHT_DEVICES, QUICK_COMPILING

STARTUP = str(Path(__file__).parent / "support/startup")
sys.path.append(STARTUP)  # a build's workers get this process's path

# Tests share two cores, and talk to nothing but their own servers and the model hub.
os.environ.update(
    OMP_NUM_THREADS="1",
    TOKENIZERS_PARALLELISM="false",
    JAX_PLATFORMS="cpu",
    PYTHONPATH=os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP])),
    XLA_FLAGS=f"{EIGHT_DEVICES} {QUICK_COMPILING}",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
)

remember_what_is_installed()

if sys.platform == "linux":  # else glibc returns each large array to the kernel, and the next one faults its pages in
    for option in (-1, -3):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(option, 256 << 20)


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    """Builds remember the inputs that they have read in the user's cache folder. Models stay where they are."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("HF_HOME", f"{cache}/huggingface")
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real media and reference files. Tests that download a model ask for it too."""
    folder = os.environ.get("SHARDKIT_TEST_DATA")
    if not folder:
        pytest.skip("SHARDKIT_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def warm():
    """A folder with a `python` and a `shardkit` that have torch, JAX and transformers imported when they start."""
    with warm_programs() as folder:
        yield folder


def pytest_collection_finish():
    """Spares each garbage collection a walk through the millions of objects of torch, JAX and transformers."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("SHARDKIT_FORBID_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("Skipped tests fail this run, because SHARDKIT_FORBID_SKIPS is set.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED

"""A real S3 server on loopback: moto's. Import the fixture `s3` into a test module or a conftest.py."""

import atexit
import functools
import os
import subprocess
import sys
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from shardkit._storage.objects import ObjectStore

# It runs until its standard input closes, so it cannot outlive the tests.
_SERVER = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Bucket:
    """An empty bucket. `url` is s3://NAME, and `environment` is what the fixture set."""

    url: str
    endpoint: str
    environment: dict

    def upload(self, folder, prefix):
        """Copy a folder's files to the bucket, and return their address."""
        store = ObjectStore(f"{self.url}/{prefix}")
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                store.put(path.relative_to(folder).as_posix(), path)
        return store.url


def _environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@functools.cache
def _endpoint():
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    environment |= _environment("http://127.0.0.1:1")
    server = subprocess.Popen(
        [sys.executable, "-c", _SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    )
    atexit.register(lambda: (server.kill(), server.communicate()))
    return f"http://127.0.0.1:{int(server.stdout.readline())}"


@pytest.fixture
def s3(monkeypatch):
    """A new bucket on a server that all the tests of a process share."""
    endpoint, name = _endpoint(), f"test-{uuid.uuid4().hex}"
    for key in [key for key in os.environ if key.startswith("AWS_")]:
        monkeypatch.delenv(key)
    for key, value in _environment(endpoint).items():
        monkeypatch.setenv(key, value)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(f"{endpoint}/{name}", method="PUT"), timeout=120).close()
    return Bucket(f"s3://{name}", endpoint, _environment(endpoint))

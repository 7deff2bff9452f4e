import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from shardkit._storage import clients, settings, waiting
from shardkit._storage.errors import UnreachableError
from shardkit._storage.objects import ObjectStore
from tests.support.cloud import closed_port, cloud, error  # noqa: F401


@pytest.fixture
def server(cloud, monkeypatch):  # noqa: F811
    """obstore's own retries are off and the pauses short, so that each try is one request."""
    resolve = settings.resolve
    monkeypatch.setattr(clients, "resolve", lambda *a: resolve(*a) | {"retry_config": {"max_retries": 0}})
    monkeypatch.setattr(waiting, "OUTAGE_PAUSES_S", (0, 0, 0, 0))
    monkeypatch.setattr("shardkit._storage.objects._is_up", {})
    return cloud


@pytest.mark.parametrize(("scheme", "status"), [("s3", 503), ("gs", 429)])
def test_every_request_waits_out_throttling(server, scheme, status):
    store, refusals = ObjectStore(f"{scheme}://bucket"), []
    server.before = lambda request: refusals.pop() if refusals else None
    for call, expected in [
        (lambda: store.put("a/x", b"123"), None),
        (lambda: list(store.list()), [("a/x", 3)]),
        (lambda: store.children(), {"a": None}),
        (lambda: store.size("a/x"), 3),
        (lambda: store.read("a/x"), b"123"),
        (lambda: store.delete(["a/x"]), None),
    ]:
        refusals += [error(status, "SlowDown")] * 4
        assert call() == expected
        assert not refusals
    assert not server.objects


def test_a_broken_listing_goes_on_from_its_last_key(server):
    server.objects |= {f"{n:04d}": b"" for n in range(2500)}
    server.after = lambda request, answer: (200, answer[1][:999]) if len(server.requests) in (1, 3) else answer
    assert [name for name, _ in ObjectStore("s3://bucket").list()] == sorted(server.objects)
    assert [request.query.get("start-after") for request in server.requests] == [None, None, None, "0999", "0999"]


def test_an_outage_is_waited_for_once_until_the_service_answers_again(server):
    store, tries = ObjectStore("s3://bucket"), []
    for answer in [error(503, "SlowDown"), error(503, "SlowDown"), None, error(503, "SlowDown")]:
        server.before, server.requests = lambda request, answer=answer: answer, []
        if answer:
            with pytest.raises(UnreachableError, match="SlowDown"):
                store.children()
        else:
            store.children()
        tries.append(len(server.requests))
    assert tries == [5, 1, 1, 5]


def test_a_wrong_address_or_a_broken_link_is_not_waited_for(server, monkeypatch):
    monkeypatch.setattr(waiting.time, "sleep", lambda seconds: pytest.fail("it waited"))
    monkeypatch.setattr(waiting, "OUTAGE_PAUSES_S", (1,))
    server.before = lambda request: (500, b"")
    for store in (ObjectStore("s3://bucket", {"endpoint": closed_port()}), ObjectStore(server.url)):
        with pytest.raises(UnreachableError):
            store.read("x")


def test_a_steady_upload_outlasts_the_limit_on_silence(server):
    server.seconds_per_mib = 0.1
    ObjectStore("s3://bucket", {"client_options": {"read_timeout": "1s"}}).put("x", bytes(15 << 20))
    assert [len(request.body) for request in server.requests] == [15 << 20]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_key_that_obstore_refuses_hides_no_other(server, scheme):
    names = [f"a/{n:04d} é+" for n in range(2200)] + ["a/1500//x", "a/1500/y", "a//z", "a/tab\there", "b/../c"]
    server.objects |= {f"top/{name}": b"1" for name in names}
    store = ObjectStore(f"{scheme}://bucket/top")
    assert Counter(name for name, _ in store.list()) == Counter(names)
    assert store.children("a/1500") == {"y": 1}
    del server.objects["top/a//z"]  # now the first page is sound
    assert Counter(name for name, _ in store.list()) == Counter(set(names) - {"a//z"})
    if scheme == "s3":
        assert all("Credential=dummy/" in request.headers["Authorization"] for request in server.requests)


@pytest.mark.parametrize(
    "call",
    [
        "import shardkit; shardkit.open('s3://bucket/data')",
        "from shardkit._storage.objects import ObjectStore; from shardkit._storage.leases import hold_lease\n"
        "with hold_lease(ObjectStore('s3://bucket'), 0): ObjectStore('s3://bucket').put('data/x', b'')",
        "from shardkit._storage import open_storage; open_storage('s3://bucket/data').read_each('abc')",
    ],
)
def test_ctrl_c_does_not_wait_for_a_silent_server(cloud, call):  # noqa: F811
    silent, done = threading.Event(), threading.Event()

    def before(request):
        if "data" in request.target or silent.is_set():
            silent.set()
            done.wait(300)

    cloud.before = before
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with subprocess.Popen([sys.executable, "-c", start + call], stderr=subprocess.PIPE) as child:
        try:
            assert silent.wait(120)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=40)[1].endswith(b"KeyboardInterrupt\n")  # silence is allowed for 60 s
        finally:
            done.set()
            child.kill()

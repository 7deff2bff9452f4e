"""A bucket server on loopback that answers as S3 and GCS's XML API do, keeps their rules, and fails on request."""

import json
import os
import re
import socket
import threading
import time
from contextlib import suppress
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

_LAST = "\U0010ffff"


def error(status, code):
    return status, f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>As it says.</Message></Error>'.encode()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def respond(self):
        server, address = self.server, urlsplit(self.path)
        query, key = dict(parse_qsl(address.query, True)), unquote(address.path)[1:].partition("/")[2]
        kind = "LIST" if "list-type" in query else "DELETE" if "delete" in query else self.command
        request = SimpleNamespace(kind=kind, key=key, query=query, headers=self.headers, target=self.path)
        request.body = self.receive()
        server.requests.append(request)
        if (answer := server.before(request)) is None:
            with server.lock:
                answer = getattr(self, kind.lower())(request)
            answer = server.after(request, answer)
        status, body, *headers = answer
        with suppress(OSError):
            self.send_response(status)
            usual = {"Content-Length": len(body), "ETag": f'"{md5(body).hexdigest()}"'}
            for name, value in (usual | {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"} | dict(*headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if kind == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def receive(self):
        size, blocks = int(self.headers.get("Content-Length", 0)), []
        for start in range(0, size, 1 << 20):
            blocks.append(self.rfile.read(min(1 << 20, size - start)))
            time.sleep(self.server.seconds_per_mib)
        return b"".join(blocks)

    def get(self, request):
        if (data := self.server.objects.get(request.key)) is None:
            return error(404, "NoSuchKey")
        if span := self.headers["Range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            last = min(last, len(data) - 1)
            return 206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        return 200, data

    head = get

    def put(self, request):
        server, key = self.server, request.key
        if time.monotonic() < server.written.get(key, float("-inf")) + server.seconds_between_writes:
            return error(429, "SlowDown")
        if key in server.objects and (self.headers["If-None-Match"] or self.headers["x-goog-if-generation-match"]):
            return error(412, "PreconditionFailed")
        server.objects[key], server.written[key] = request.body, time.monotonic()
        return 200, b""

    def delete(self, request):
        if self.command == "DELETE":
            return error(404, "NoSuchKey") if self.server.objects.pop(request.key, None) is None else (204, b"")
        keys = re.findall("<Key>(.*?)</Key>", request.body.decode())
        for key in keys:
            self.server.objects.pop(key, None)
        return (
            200,
            f"<DeleteResult>{''.join(f'<Deleted><Key>{k}</Key></Deleted>' for k in keys)}</DeleteResult>".encode(),
        )

    def list(self, request):
        query, entries = request.query, {}
        prefix, encode = query.get("prefix", ""), quote if "encoding-type" in query else escape
        after = bytes.fromhex(query.get("continuation-token", "")).decode() or query.get("start-after", "")
        for key, data in sorted(self.server.objects.items()):
            if key.startswith(prefix) and key > after:
                name, slash, _ = key[len(prefix) :].partition("/")
                if slash and "delimiter" in query:
                    folder = f"{prefix}{name}/"  # it sorts as its last key would, so that a next page starts past it
                    entries[folder + _LAST] = f"<CommonPrefixes><Prefix>{encode(folder)}</Prefix></CommonPrefixes>"
                else:
                    fields = f"<Size>{len(data)}</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
                    entries[key] = f"<Contents><Key>{encode(key)}</Key>{fields}</Contents>"
        page = [*entries.values()][:1000]
        request.listed = re.findall("<Key>(.*?)</Key>", "".join(page))
        token = [*entries][999].encode().hex() if len(entries) > 1000 else ""
        more = token and f"<NextContinuationToken>{token}</NextContinuationToken>"
        encoding = "<EncodingType>url</EncodingType>" * ("encoding-type" in query)
        return 200, f"<ListBucketResult>{encoding}{more}{''.join(sorted(page))}</ListBucketResult>".encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


def closed_port():
    """The address of a loopback port on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    """A server to which the environment leads s3:// and gs://, with dummy keys. All buckets hold the same `objects`.

    `before(request)` may give (status, body) in place of the server, and `after(request, answer)` gives what is sent.
    """
    server = _Server(("127.0.0.1", 0), _Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.objects, server.written, server.requests, server.lock = {}, {}, [], threading.Lock()
    server.before, server.after = lambda request: None, lambda request, answer: answer
    server.seconds_between_writes = server.seconds_per_mib = 0
    account = {"client_email": "", "private_key": "", "private_key_id": "", "disable_oauth": True}
    for key in [key for key in os.environ if key.startswith(("AWS_", "GOOGLE_")) or key.lower().endswith("_proxy")]:
        monkeypatch.delenv(key)
    for key, value in {
        "AWS_ENDPOINT_URL": server.url,
        "AWS_METADATA_ENDPOINT": server.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_CONFIG_FILE": tmp_path / "aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "aws-credentials",
        "GOOGLE_BASE_URL": server.url,
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
        "NO_GCE_CHECK": "true",
        "HOME": tmp_path,
    }.items():
        monkeypatch.setenv(key, str(value))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    yield server
    server.shutdown()
    server.server_close()
    thread.join()

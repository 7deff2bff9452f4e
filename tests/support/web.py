"""A file server on loopback that records what it sends, and fails on request. It also answers as GCS's XML API does."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        address = urlsplit(self.path)
        name = unquote(address.path).strip("/")
        self.server.headers.append(self.headers)
        fault = self.server.fault(name) if self.command == "GET" or self.server.fault_heads else None
        path = self.server.folder / name
        if isinstance(fault, int):
            self.answer(fault, b"")
        elif isinstance(fault, tuple):
            self.answer(*fault)
        elif "list-type" in address.query:
            self.answer(200, _listing(path, parse_qs(address.query).get("prefix", [""])[0]))
        elif not path.is_file():
            self.answer(self.server.missing, b"")
        else:
            self.send_file(name, path.read_bytes(), fault)

    do_HEAD = do_GET

    def send_file(self, name, data, fault):
        status, headers = 200, {}
        if span := self.headers["Range"]:
            first, last = (int(n) for n in span.removeprefix("bytes=").split("-"))
            status, headers = 206, {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
            data = data[first : last + 1]
        if self.server.as_gcs:
            headers |= {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if self.command == "GET":
            self.server.sent.append((name, len(data)))
        if fault == "flip":
            data = bytes([data[0] ^ 1]) + data[1:]
        self.answer(status, data * 3 if fault == "long" else data, headers, fault)

    def answer(self, status, data, headers=(), fault=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        with suppress(OSError):
            if self.command == "GET":
                self.wfile.write(data[: len(data) * 3 // 4] if fault in ("cut", "stall") else data)
        if fault == "stall":
            self.server.stalled.set()
            self.server.resume.wait(300)


def _listing(bucket, prefix):
    names = sorted(path.relative_to(bucket).as_posix() for path in bucket.rglob("*") if path.is_file())
    entries = "".join(
        f"<Contents><Key>{escape(name)}</Key><Size>{(bucket / name).stat().st_size}</Size>"
        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        for name in names
        if name.startswith(prefix)
    )
    return f"<ListBucketResult>{entries}</ListBucketResult>".encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serve(folder, tls=None):
    """The server has `url`, `sent` [(name, bytes)], and `fault`, a function of a file's name that may be replaced.

    It gives None, a status, (status, body), "flip" (a wrong byte), "long", "cut" (a dropped connection) or "stall"
    (until `resume`). It is asked about HEAD requests only if `fault_heads` is set.
    """
    server = _Server(("127.0.0.1", 0), _Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    server.folder, server.sent, server.headers, server.fault = Path(folder), [], [], lambda name: None
    server.missing, server.as_gcs, server.fault_heads = 404, False, False
    server.stalled, server.resume = threading.Event(), threading.Event()
    thread = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.resume.set()
        server.shutdown()
        server.server_close()
        thread.join()

"""An HTTP server on this machine, for tests of downloads."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        reply = self.server.files.get(self.path.partition("?")[0])
        with suppress(ConnectionError):
            if callable(reply):
                reply(self)
            else:
                self.reply(reply or b"", 404 if reply is None else 200)

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    """`files` maps a path to bytes, or to a function that replies. `requests` is what was asked."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def serving_to_a_new_cache(monkeypatch, cache):
    monkeypatch.setenv("UOPC_CACHE_DIR", str(cache))
    monkeypatch.setenv("no_proxy", "*")
    with serving() as server:
        yield server

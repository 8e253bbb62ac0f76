"""What the tests' calls need, as a WSGI application and with http.server.

usage: store.py HTTPServer|ThreadingHTTPServer HTTP/1.0|HTTP/1.1 HOST PORT
"""

import http.server
import sys
import time

stored = {}


def answer(method, path, read_body):
    if method == "PUT":
        stored[path] = read_body()
        return http.HTTPStatus.CREATED, b""
    if path in stored:
        return http.HTTPStatus.OK, stored[path]
    if path == "/slow":  # so that callers overlap
        time.sleep(0.05)
        return http.HTTPStatus.OK, b"done\n"
    return (http.HTTPStatus.NO_CONTENT if path == "/empty" else http.HTTPStatus.NOT_FOUND), b""


def application(environ, start_response):
    status, body = answer(environ["REQUEST_METHOD"], environ["PATH_INFO"], environ["wsgi.input"].read)
    start_response(f"{status.value} {status.phrase}", [])
    return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]


class Handler(http.server.BaseHTTPRequestHandler):
    def send_head(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def handle_expect_100(self):
        if self.path == "/denied":  # the connection stays open, and the body is not expected
            self.send_head(403, 0)
            return False
        return super().handle_expect_100()

    def read_body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16)))
            self.rfile.readline()
        return b"".join(chunks)

    def do_GET(self):
        status, body = answer(self.command, self.path, self.read_body)
        self.send_head(status, len(body))
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_PUT = do_GET


if __name__ == "__main__":
    kind, Handler.protocol_version, host, port = sys.argv[1:]
    getattr(http.server, kind)((host, int(port)), Handler).serve_forever()

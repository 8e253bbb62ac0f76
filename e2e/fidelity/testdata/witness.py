"""Answers with the callers that requests name, as a WSGI application and with http.server.

usage: witness.py HOST PORT
"""

import http.server
import sys

callers = []


def application(environ, start_response):
    start_response("200 OK", [])
    return [f"[{environ.get('HTTP_WEIR_CALLER', '')}]".encode()]


class Handler(http.server.BaseHTTPRequestHandler):
    """Reads no body, and tells of every request so far."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        callers.extend(self.headers.get_all("Weir-Caller", []))
        body = f"[{','.join(callers)}]".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


if __name__ == "__main__":
    http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()

"""Servers that work for callers that connect for each request, and for few others.

usage: careless.py KIND HOST PORT
"""

import asyncio
import http.server
import sys


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):  # leaves the body unread
        self.answer(401, b"who are you?")

    def do_GET(self):
        if self.path != "/unsized":
            self.answer(200, b"hello")
            return
        self.send_response(200)  # ends only because the request asked for a close
        self.end_headers()
        self.wfile.write(b"x" * 2000)


async def stream(reader, writer):
    """Streams a reply with no length, and takes a FIN for a cancellation."""
    try:
        while b"/unsized" not in await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(20):
            if reader.at_eof():
                break
            writer.write(b"x" * 100)
            await asyncio.sleep(0.01)
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    writer.close()


async def serve_streams(host, port):
    await (await asyncio.start_server(stream, host, port)).serve_forever()


kind, address = sys.argv[1], (sys.argv[2], int(sys.argv[3]))
if kind == "asyncio":
    asyncio.run(serve_streams(*address))
elif kind == "threaded":
    http.server.ThreadingHTTPServer(address, Handler).serve_forever()
else:
    http.server.HTTPServer(address, Handler).serve_forever()

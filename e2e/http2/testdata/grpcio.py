"""A gRPC client and server whose messages are plain bytes.

usage: grpcio.py calls|wait-for-ready [SERVER_ADDRESS ADDRESS_TO_DIAL]...

Prints what the client sees of each server, with a form feed after each.
"""

import concurrent.futures
import queue
import sys
import threading
import time

import grpc

PATIENCE = 30
LARGE = bytes(range(256)) * 4096


class Service(grpc.GenericRpcHandler):
    def __init__(self):
        self.waiting = 0
        self.changed = threading.Condition()

    def service(self, details):
        return {
            "/test/Echo": grpc.unary_unary_rpc_method_handler(self.echo),
            "/test/Fail": grpc.unary_unary_rpc_method_handler(lambda _, call: call.abort(grpc.StatusCode.NOT_FOUND, "no such thing: 100% é")),
            "/test/Join": grpc.stream_unary_rpc_method_handler(lambda pieces, _: b"".join(pieces)),
            "/test/Split": grpc.unary_stream_rpc_method_handler(lambda text, _: iter(text.split())),
            "/test/Chat": grpc.stream_stream_rpc_method_handler(lambda lines, _: (line.upper() for line in lines)),
            "/test/Wait": grpc.unary_stream_rpc_method_handler(self.wait),
            "/test/Idle": grpc.unary_unary_rpc_method_handler(self.idle),
        }.get(details.method)

    def echo(self, message, call):
        call.set_trailing_metadata([field for field in call.invocation_metadata() if field.key.startswith("x-")])
        return message

    def count(self, change):
        with self.changed:
            self.waiting += change
            self.changed.notify_all()

    def wait(self, _, call):
        """Goes on until the call is cancelled or late."""
        ended = threading.Event()
        is_active = call.add_callback(ended.set)
        if not is_active:
            return iter(())
        self.count(+1)
        try:
            call.send_initial_metadata([("x-state", "waiting")])
            ended.wait()
        finally:
            self.count(-1)
        return iter(())

    def idle(self, _, __):
        with self.changed:
            return b"idle" if self.changed.wait_for(lambda: self.waiting == 0, PATIENCE / 2) else b"still at work"


def serve(address):
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(4), [Service()])
    server.add_insecure_port(address)
    server.start()
    return server


def status(call):
    """Waits for the call's end."""
    return f"{call.code().name} {call.details()!a}" if call.code() == grpc.StatusCode.NOT_FOUND else call.code().name


def calls(address, channel):
    server = serve(address)
    reply, call = channel.unary_unary("/test/Echo").with_call(LARGE, PATIENCE, [("x-text", "a"), ("x-bin", b"\0\xff")])
    print("unary:", reply == LARGE, [tuple(field) for field in call.trailing_metadata()])
    print("error:", status(channel.unary_unary("/test/Fail").future(b"", PATIENCE)))
    print("unknown:", status(channel.unary_unary("/test/Unknown").future(b"", PATIENCE)))
    print("client stream:", channel.stream_unary("/test/Join")(iter([b"a", LARGE, b""]), PATIENCE) == b"a" + LARGE)
    print("server stream:", list(channel.unary_stream("/test/Split")(b"a b c", PATIENCE)))

    lines, heard = queue.Queue(), []
    chat = channel.stream_stream("/test/Chat")(iter(lines.get, None), PATIENCE)
    for line in b"a", b"b":
        lines.put(line)
        heard.append(next(chat))
    lines.put(None)
    print("both ways:", heard + list(chat), status(chat))

    wait, idle = channel.unary_stream("/test/Wait"), channel.unary_unary("/test/Idle")
    call = wait(b"")
    call.initial_metadata()
    call.cancel()
    print("cancellation:", status(call), idle(b"", PATIENCE))
    print("deadline:", status(wait(b"", 0.2)), idle(b"", PATIENCE))
    return server


def wait_for_ready(address, channel):
    call = channel.unary_unary("/test/Echo").future(b"", PATIENCE, wait_for_ready=True)
    ended = threading.Event()
    call.add_done_callback(lambda _: ended.set())
    print("ended with no server:", ended.wait(0.5))
    server = serve(address)
    print("then:", status(call))
    return server


def has_caller(address):
    """Whether a connection to the address's port is established."""
    port, established = f":{int(address.rpartition(':')[2]):04X}", "01"
    for table in "tcp", "tcp6":
        with open(f"/proc/net/{table}") as lines:
            if any(row[1].endswith(port) and row[3] == established for row in map(str.split, lines)):
                return True
    return False


def await_no_caller(address):
    """A proxy that saw the server stop before it had read the client's close would dial again, and count the refusal."""
    deadline = time.monotonic() + PATIENCE
    while has_caller(address):
        assert time.monotonic() < deadline, "the server's connection outlives the channel"
        time.sleep(0.005)


scenario = {"calls": calls, "wait-for-ready": wait_for_ready}[sys.argv[1]]
for address, target in zip(sys.argv[2::2], sys.argv[3::2]):
    with grpc.insecure_channel(f"ipv4:{target}", [("grpc.enable_http_proxy", 0)]) as channel:
        server = scenario(address, channel)
    await_no_caller(address)
    server.stop(None).wait()
    print(end="\f")

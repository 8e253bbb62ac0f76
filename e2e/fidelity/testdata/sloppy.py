"""usage: sloppy.py JSON_FILE_OF_VISITS

Each visit has one connection, for as long as Python keeps it.
"""

import http.client
import json
import pathlib
import sys


def call(connection, method, path):
    try:
        connection.request(method, path)
        reply = connection.getresponse()
        return f"ok {(reply.version, reply.status, reply.reason, reply.getheaders(), reply.read())!a}"
    except TimeoutError:
        connection.close()
        return "timeout"
    except (http.client.HTTPException, OSError, ValueError, OverflowError) as error:
        connection.close()
        return f"failed {error!a}"


for visit in json.loads(pathlib.Path(sys.argv[1]).read_text()):
    connection = http.client.HTTPConnection(visit["Server"], timeout=30)
    for request in visit["Calls"]:
        print(call(connection, request["Method"], request["Path"]), end="\x1e")
    connection.close()

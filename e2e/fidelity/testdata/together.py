"""Fetches a URL four times at once with urllib, and then with curl.

usage: together.py URL
"""

import concurrent.futures
import subprocess
import sys
import urllib.request

PATIENCE = 20  # less than the time for which the proxy keeps an idle connection


def with_urllib(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=PATIENCE) as reply:
        return reply.read()


def with_curl(url):
    return subprocess.check_output(["curl", "--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", str(PATIENCE), url])


with concurrent.futures.ThreadPoolExecutor(4) as pool:
    for fetch in with_urllib, with_curl:
        sys.stdout.buffer.writelines(pool.map(fetch, [sys.argv[1]] * 4))

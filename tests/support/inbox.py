"""A server on loopback that takes notices as ntfy does."""

import json
from http.server import BaseHTTPRequestHandler

from tests.support.loopback import LoopbackServer


class Inbox(LoopbackServer):
    def __init__(self, failures=0):
        super().__init__(_Handler)
        self.notices, self.failures = [], failures
        self.url = f"ntfy://127.0.0.1:{self.server_port}/my-topic?mode=private"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.failures -= 1
        if taken := self.server.failures < 0:
            self.server.notices.append(notice)
        self.send_response(200 if taken else 500)
        self.end_headers()

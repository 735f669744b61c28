"""Serves ClickHouse's own engine, from the package chdb-core, over as much of its HTTP interface as FlowX uses.

The engine cannot listen by itself. Usage: clickhouse_front.py PORT DIRECTORY PASSWORD
"""

import base64
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb import session

PORT, DIRECTORY, PASSWORD = sys.argv[1:]
ENGINE = session.Session(DIRECTORY)
# The engine has one session, whose settings each request changes.
TURN = threading.Lock()


def run(statement: str, settings: dict[str, str]) -> bytes:
    """The parameters of a request are its settings, but for these two."""
    settings.pop("wait_end_of_query", None)
    database = settings.pop("database", "default")
    changed = []
    with TURN:
        try:
            ENGINE.query(f"USE `{database}`")
            for name, value in settings.items():
                ENGINE.query(f"SET {name} = '{value}'")
                changed.append(name)
            return bytes(ENGINE.query(statement, "TabSeparatedRaw").bytes())
        finally:
            for name in changed:
                ENGINE.query(f"SET {name} = DEFAULT")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        statement = self.rfile.read(int(self.headers["Content-Length"])).decode()
        login = base64.b64encode(f"default:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            self.fail(403, "Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)")
            return
        try:
            self.answer(200, run(statement, dict(parse_qsl(urlsplit(self.path).query))), {})
        except RuntimeError as error:
            self.fail(500, str(error))

    def fail(self, status: int, message: str) -> None:
        code = re.search(r"Code: (\d+)", message)
        self.answer(status, message.encode(), {"X-ClickHouse-Exception-Code": code[1] if code else "0"})

    def answer(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()

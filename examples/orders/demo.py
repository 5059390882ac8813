"""Starts a mock of a shop's API, and runs flow.yaml against it with `anabranch run`."""

import json
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ORDERS = [
    {
        "id": "A1",
        "cancelled": False,
        "lines": [{"sku": "tea", "count": 2}, {"sku": "pot", "count": 1}],
    },
    {"id": "A2", "cancelled": True, "lines": [{"sku": "pot", "count": 9}]},
    {"id": "A3", "cancelled": False, "lines": [{"sku": "tea", "count": 10}]},
]
PRICES = {"tea": 4, "pot": 25}

calls = Counter[str]()


class Shop(BaseHTTPRequestHandler):
    """Its prices are busy the first time, and its discounts are down."""

    def do_GET(self) -> None:
        calls[self.path] += 1
        if self.path == "/orders":
            self.answer(200, ORDERS)
        elif self.path == "/prices" and calls[self.path] > 1:
            self.answer(200, PRICES)
        else:
            self.answer(503, {"error": "try again"})

    def do_POST(self) -> None:
        invoices = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(200, {"accepted": len(invoices)})

    def answer(self, status: int, value: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        given = json.dumps({"api": f"http://127.0.0.1:{server.server_port}"})
        flow = str(Path(__file__).with_name("flow.yaml"))
        command = [sys.executable, "-m", "anabranch", "run", flow, "--input", given, *sys.argv[1:]]
        sys.exit(subprocess.run(command).returncode)

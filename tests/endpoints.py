"""A mock of an OpenAI-compatible server, on loopback, that can be made to fail."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def said(text, finish="stop", calls=(), **more):
    calls = [
        {"id": "x", "type": "function", "function": {"name": name, "arguments": args}}
        for name, args in calls
    ]
    message = {"role": "assistant", "content": text, "tool_calls": calls}
    return 200, {"choices": [{"index": 0, "finish_reason": finish, "message": message, **more}]}, {}


def refusal(status, message="No", **headers):
    return status, {"error": {"message": message}}, headers


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": name} for name in self.server.models]}, {})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        server.keys.append(self.headers["Authorization"])
        server.times.append(time.monotonic())
        answer = server.answers.pop(0) if len(server.answers) > 1 else server.answers[0]
        if answer := answer(body) if callable(answer) else answer:  # or else hang up
            self.send(*answer)

    def send(self, status, body, headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    """Gives its `answers` in turn, and then the last one again and again."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.models = ["only"]
        server.answers = [said("\\boxed{A}")]
        server.requests = []
        server.keys = []
        server.times = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()

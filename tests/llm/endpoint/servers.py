"""A server on loopback that answers as it is told to."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from colony.llm import ChatMessage, ModelSpec

FRANCE = [ChatMessage("user", "What is the capital of France?")]


def data(document):
    return f"data: {json.dumps(document)}\r\n\r\n"


def event(text=None, *, finish=None, tokens=None, **delta):
    """`tokens` has the likeliest tokens at each place, the chosen one first."""
    choice = {"delta": {"content": text, **delta}, "finish_reason": finish}
    if tokens:
        tops = [[{"token": token, "logprob": p} for token, p in place.items()] for place in tokens]
        choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top} for top in tops]}
    return data({"choices": [choice]})


def events(pieces, field="text"):
    return "".join(event(**{field: piece}) for piece in pieces)


def usage(prompt_tokens, completion_tokens=1):
    return data(
        {"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}}
    )


def refusal(message, status=400):
    return status, json.dumps({"error": {"message": message}})


STOP, LENGTH = event(finish="stop"), event(finish="length")


class Server(ThreadingHTTPServer):
    """`answers` is a list of them or a function from the request. Each is a body, or a status and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers = []
        self.requests = []
        self.properties = None
        self.loaded = None

    def spec(self, name="m", **more):
        return ModelSpec(name, endpoint=f"http://127.0.0.1:{self.server_port}/v1", **more)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        found = self.path.startswith("/props") and self.server.properties
        found = self.server.loaded if self.path == "/api/ps" else found
        self.answer(*((200, json.dumps(found)) if found else (404, "")))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answers = self.server.answers
        answer = answers(request) if callable(answers) else answers.pop(0)
        self.answer(*((200, answer) if isinstance(answer, str) else answer))

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Retry-After", "7" if status == 429 else "")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body.encode())

    def log_message(self, format, *args):
        pass

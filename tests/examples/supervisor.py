"""Runs the support service with a scripted model. Each line of input kills it, and starts it again.

A line is how many days the colony's clock is ahead. A fork spares each start a second of imports.
"""

import importlib
import os
import random
import re
import signal
import socket
import sys
import time
from contextlib import nullcontext
from functools import partial

import anyio
import uvicorn

import colony.opening
from colony.testing import ScriptedModel
from examples import support


async def answer(request):
    """It seldom says the same twice, so a call that was not replayed would pay another amount."""
    await anyio.sleep(random.random() / 50)
    ticket = next(x for x in reversed(request.messages) if x.role == "user" and "order" in x.content)
    order = int(re.search(r"order (\d+)", ticket.content)[1])
    results = [x.content.partition("\n")[0] for x in request.messages if x.role == "tool"]
    if request.options:
        return {"refund" if "broken" in ticket.content else "question": -0.1}
    names = [tool.name for tool in request.tools]
    if names and not results:
        return {"name": "amount_paid", "arguments": {"order": order}}
    if "refund" in names and len(results) == 1:
        return {
            "name": "refund",
            "arguments": {"order": order, "euros": int(results[0]) - random.randrange(9)},
        }
    return f"Order {order} is {'refunded' if 'paid' in results else 'not refunded'}"


async def fits(*_):
    return None


def serve(listener, days):
    random.seed()
    colony.opening.open_backend = lambda spec: nullcontext(ScriptedModel(answer).backend(spec))
    colony.opening.why_refused = fits
    support.open_colony = partial(colony.open_colony, clock=lambda: time.time() + days * 86400)
    uvicorn.Server(uvicorn.Config(support.app, log_level="warning")).run([listener])


def main():
    # These load at first use, which would take longer than most of the service's lives.
    for module in (
        "colony.llm.pydantic_schema",
        "colony.llm.llama.grammar.compiling",
        "anyio._backends._asyncio",
    ):
        importlib.import_module(module)
    listener, child = socket.create_server(("127.0.0.1", 0)), None
    print(listener.getsockname()[1], flush=True)
    try:
        for line in sys.stdin:
            if child:
                os.kill(child, signal.SIGKILL)
                assert os.waitpid(child, 0)[1] == signal.SIGKILL, "the service had ended by itself"
            if not (child := os.fork()):
                try:
                    serve(listener, float(line))
                finally:
                    os._exit(1)
            print("started", flush=True)
    finally:
        if child:
            os.kill(child, signal.SIGKILL)


if __name__ == "__main__":
    main()

"""The support service as a real process, beside a shop that goes down."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio
import httpx
import pytest

from colony import open_ledger

ROOT = Path(__file__).parents[2]
KILLS = 50


def customer_of(order):
    return f"c{order % 12}"


def ticket(order, text="came broken"):
    return {"customer": customer_of(order), "id": f"t{order}", "text": f"My order {order} {text}"}


class Shop(ThreadingHTTPServer):
    """Every third order is large enough to need an approval."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ShopHandler)
        self.down, self.refunds, self.posts, self.approvals = False, {}, 0, {}

    def handle_error(self, *_):
        """The service is killed in mid-request."""


class ShopHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        order = int(self.path.rpartition("/")[2])
        self.answer(200, {"customer": customer_of(order), "euros": 40 if order % 3 else 400})

    def do_POST(self):
        shop, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/approvals":
            shop.approvals[body["id"]] = body
        elif shop.down:
            return self.answer(503, {})
        else:
            shop.posts += 1
            assert shop.refunds.setdefault(self.headers["Idempotency-Key"], body) == body
        time.sleep(0.05)  # A kill now comes after the shop has acted, and before the service knows.
        return self.answer(200, {})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def shop():
    with Shop() as shop:
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        yield shop
        shop.shutdown()


@contextmanager
def service(shop, folder):
    """Give a client, and a function that kills the service and starts it so many days ahead."""
    environment = os.environ | {"SHOP_URL": f"http://127.0.0.1:{shop.server_port}", "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, "-m", "tests.examples.supervisor"],
        cwd=folder,
        env={name: x for name, x in environment.items() if "proxy" not in name.lower()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as supervisor:

        def restart(days):
            print(days, file=supervisor.stdin, flush=True)
            assert supervisor.stdout.readline() == "started\n"

        url = f"http://127.0.0.1:{int(supervisor.stdout.readline())}"
        restart(0)
        with httpx.Client(
            base_url=url, timeout=120, trust_env=False, headers={"Connection": "close"}
        ) as client:
            yield client, restart


def events(client, body):
    lines = client.post("/replies", json=body).raise_for_status().text.splitlines()
    fields = [line.partition(": ")[2] for line in lines if line.startswith(("event", "data"))]
    return [(name, json.loads(data)) for name, data in zip(fields[::2], fields[1::2], strict=True)]


def decision(request):
    approved = request["arguments"]["order"] % 2 == 0
    return {"customer": request["key"], "request": request["id"], "approved": approved}


def test_the_example_is_short():
    assert len((ROOT / "examples/support.py").read_text().splitlines()) < 150


def test_a_reply_is_streamed_and_an_outage_tells_the_reader_and_loses_no_refund(shop, tmp_path):
    with service(shop, tmp_path) as (client, _):
        *pieces, last = events(client, ticket(1, "is where?"))
        assert (
            last
            == ("reply", "".join(data["text"] for _, data in pieces))
            == ("reply", "Order 1 is not refunded")
        )
        shop.down = True
        assert events(client, ticket(2)) == [("error", "retrying")]
        shop.down = False
        assert events(client, ticket(2))[-1] == ("reply", "Order 2 is refunded")
    assert shop.posts == 1


def test_killed_fifty_times_it_pays_each_refund_once(shop, tmp_path):
    dice, orders, days, stop = random.Random(0), list(range(60)), 0.0, threading.Event()

    def deliver(path, body):
        """As a webhook does: until it is accepted, and then once more."""
        accepted = 0
        while accepted < 2:
            with suppress(httpx.TransportError):
                accepted += client.post(path, json=body).raise_for_status().status_code == 202

    def customers():
        for order in orders:
            deliver("/tickets", ticket(order))
            stop.wait(0.15)

    def staff():
        """They decide two days after they first see a request."""
        seen, decided = {}, set()
        while not stop.wait(0.05):
            for request in list(shop.approvals.values()):
                if request["id"] not in decided and days >= seen.setdefault(request["id"], days) + 2:
                    deliver("/decisions", decision(request))
                    decided.add(request["id"])

    with service(shop, tmp_path) as (client, restart):
        threads = [threading.Thread(target=work, daemon=True) for work in (customers, staff)]
        for thread in threads:
            thread.start()
        for kill in range(KILLS):
            if dice.random() < 0.85:  # The other kills fall into the boot.
                client.get("/")
            time.sleep(0.4 * dice.random())
            shop.down = 20 <= kill < 30
            restart(days := days + 0.1)
        threads[0].join()
        give_up = time.monotonic() + 300
        while anyio.run(totals, tmp_path).waiting and time.monotonic() < give_up:
            restart(days := days + 0.5)
            client.get("/")
            time.sleep(1)
        replies = [events(client, ticket(order))[-1] for order in orders]
        stop.set()
        threads[1].join()

    due = [order for order in orders if order % 3 or order % 2 == 0]
    assert sorted(refund["order"] for refund in shop.refunds.values()) == due
    assert replies == [
        ("reply", f"Order {x} is {'refunded' if x in due else 'not refunded'}") for x in orders
    ]
    assert sorted(request["arguments"]["order"] for request in shop.approvals.values()) == orders[::3]
    assert anyio.run(totals, tmp_path).dead_letters == 0


async def totals(folder):
    async with open_ledger(folder / "support.db") as ledger:
        return await ledger.totals()

"""The examples of the pages on operating, changing and connecting colonies."""

import json
import os
import re
import shlex
import subprocess
import tomllib

import anyio
import pytest

from cells.basic.store import Select, Store
from cells.basic.timer import Tick
from cells.change.builder import Builder
from cells.change.messages import Wish
from colony import Cell, Context, Message, MutationRejected, handler, open_colony, seconds
from colony.server import serve
from colony.testing import ScriptedModel, expand, simulate
from tests.cells.liveness.rig import Nats
from tests.programs import need
from tests.server.rig import free_port, on_asyncio, until, wait_for_port
from tests.test_docs import ROOT, blocks

OPERATING, CHANGES, FLEET = (f"docs/guides/{name}.md" for name in ("operating", "changes", "fleet"))
DOCUMENTS, METRICS = "docs/reference/documents.md", "docs/reference/metrics.md"


def fragments(page, start):
    """Return the inline code that begins with this pattern."""
    found = re.findall(rf"`({start}[^`\n]*)`", (ROOT / page).read_text())
    assert found, start
    return found


class Ticket(Message):
    customer: str


class Customers(Cell):
    @handler
    async def greet(self, ticket: Ticket, ctx: Context[None]) -> str:
        ctx.stream("Hello")
        return "Hello there"


class Login(Message):
    user: str


class Headers(Cell):
    @handler
    async def note(self, _: Login, ctx: Context[None]) -> None:
        SEEN.append(dict(ctx.envelope.context))


SEEN: list[dict] = []


async def curl(folder, url, number, more=""):
    """Run a curl command of the page against this test's server."""
    need("curl")
    command = [x for x in blocks(OPERATING, "sh") if x.startswith("curl")][number]
    assert "http://127.0.0.1:7777" in command
    command = command.replace("http://127.0.0.1:7777", url).strip()
    done = await anyio.run_process(f"{command} --noproxy '*' {more}", cwd=folder)
    return done.stdout.decode()


@on_asyncio
async def test_curl_tells_asks_and_streams(tmp_path, monkeypatch):
    monkeypatch.delenv("COLONY_TOKEN", raising=False)
    totals = tomllib.loads(blocks(DOCUMENTS, "toml")[0])["cells"]["totals"]
    async with open_colony(tmp_path / "colony.db", root={"cells": {"totals": totals}}) as colony:
        await colony.spawn("/customers", Customers())
        url = await serve(colony, port=0)
        assert json.loads(await curl(tmp_path, url, 0)).keys() == {"trace"}
        assert await colony.ref("/totals", Store).ask(Store.select, Select("seen")) == [{"ticks": 0}]

        events = await curl(tmp_path, url, 1, "-H 'Accept: text/event-stream'")
        repeat = json.loads(await curl(tmp_path, url, 1))
        assert repeat["reply"] == "Hello there"
        assert events.strip() == blocks(OPERATING, "text")[0].replace("17", str(repeat["trace"])).strip()


@on_asyncio
async def test_the_agent_may_change_its_sandbox(bwrap):
    async with open_colony(root=tomllib.loads(blocks(CHANGES, "toml")[0])) as colony:
        await colony.tell("/agent", Tick())
        await colony.wait_idle()
        assert "/sandbox/r" in [node.path for node in (await colony.ledger.graph()).nodes]


async def test_the_builders_draft_can_be_applied(autojump_clock):
    step = {"do": "add", "template": "timer", "name": "hourly", "params": {"every": "1h"}}
    root = tomllib.loads(blocks(CHANGES, "toml")[1])
    async with simulate(root=root, model=ScriptedModel([{"steps": [step]}])) as colony:
        wish = Wish(shlex.split(blocks(CHANGES, "sh")[0])[2])
        draft = await colony.ref("/builder", Builder).ask(Builder.draft, wish)
        assert (await colony.apply(draft.manifest)).changes == ('add /hourly (timer) every="1h"',)


@pytest.fixture
def server_url(tmp_path):
    """Start the page's server, with a port and a folder of its own."""
    program, *arguments = shlex.split(blocks(FLEET, "sh")[0].splitlines()[-1])
    port = free_port()
    command = [need(program), *arguments[:-1], tmp_path, "--addr", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port)
            yield f"nats://127.0.0.1:{port}"
        finally:
            server.kill()


async def a_tick_crosses(url, small_name="small", small_login=None, big_login=None):
    big, small = (
        tomllib.loads(text.replace('"small"', f'"{small_name}"')) for text in blocks(FLEET, "toml")[:2]
    )
    for document, login in (big, big_login), (small, small_login):
        document["cells"]["bridge"]["params"]["nats"] = {"servers": [url], **(login or {})}
    small["cells"]["clock"]["params"]["at_start"] = True
    async with open_colony(root=big) as receiver, open_colony(root=small):

        async def counted():
            stats = await receiver.ledger.stats("/counter")
            return stats.turns

        return await until(counted)


@on_asyncio
async def test_two_nodes_exchange_a_tick(server_url, bwrap):
    assert await a_tick_crosses(server_url)


@on_asyncio
async def test_a_node_works_with_only_the_listed_permissions(tmp_path, bwrap):
    [entry] = re.findall(r"^```\n(\{ user.*?)^```$", (ROOT / FLEET).read_text(), re.DOTALL | re.MULTILINE)
    server = Nats(tmp_path)
    try:
        server.start(f"authorization {{ users: [{entry.strip()}, {{ user: big, password: big }}] }}")
        logins = {"user": "a", "password": "..."}, {"user": "big", "password": "big"}
        assert await a_tick_crosses(server.url, "a", *logins)
    finally:
        server.kill()


def test_the_remote_seat_and_the_ring_are_valid():
    # Only expanded: these name other hosts.
    _, _, big, small, siblings, ring, _ = blocks(FLEET, "toml")
    assert expand(tomllib.loads(big))[0].keys() == {"/bridge", "/seat"}
    cells, edges = expand(tomllib.loads(small + siblings))
    assert cells["/big-seat"].export in tomllib.loads(big)["cells"]["bridge"]["params"]["exports"]
    assert ("/siblings", "/watch/gate") in [(edge.source, edge.target) for edge in edges]

    document = tomllib.loads(small + siblings)
    document["cells"]["siblings"]["params"] |= tomllib.loads(ring)
    assert expand(document)[0]["/siblings"].ring == ["small", "big", "tiny"]


def test_the_pulse_takes_its_url_from_the_environment(monkeypatch):
    monkeypatch.setenv("DEAD_MAN_URL", "https://example.invalid/ping")
    cells, _ = expand(tomllib.loads('cells.watch.template = "watch"\n' + blocks(FLEET, "toml")[-1]))
    assert cells["/pulse"].url == os.environ["DEAD_MAN_URL"]
    assert set(cells["/pulse"].of) <= cells.keys()


def test_both_forms_of_exports_are_valid(monkeypatch):
    monkeypatch.setenv("NATS_PASSWORD", "a password")
    [password] = fragments(FLEET, r'"\$\{NATS')
    for exports in fragments(FLEET, r"\{ name = "):
        params = (
            f'node = "a", peers = ["x"], exports = {exports}, nats = {{ user = "a", password = {password} }}'
        )
        text = f'[cells]\npath.type = "relay"\nbridge = {{ type = "bridge", params = {{ {params} }} }}'
        bridge = expand(tomllib.loads(text))[0]["/bridge"]
        assert (list(bridge.exports), bridge.nats.password) == (["name"], "a password")


async def headers_after(edge, **context):
    SEEN.clear()
    root = {"cells": {"inbox": {"type": "relay"}}}
    async with simulate(root=root) as colony:
        await colony.spawn("/worker", Headers())
        await colony.apply({"diff": {"add_edges": [{"from": "inbox", "to": "worker", **edge}]}})
        await colony.tell("/inbox", Login("ada"), context=context)
        await colony.wait_idle()
    return SEEN


async def test_the_modifier_sets_computes_and_deletes(autojump_clock):
    [edge] = tomllib.loads(blocks(DOCUMENTS, "toml")[1])["edges"]
    assert await headers_after(edge, token="t", tries=2) == [{"tier": "gold", "user": "ada", "tries": 3}]


async def test_a_condition_tests_an_optional_header(autojump_clock):
    edge = {"condition": fragments(DOCUMENTS, r"has\(")[0]}
    assert await headers_after(edge) == []
    assert await headers_after(edge, user="bo") == [{"user": "bo"}]


async def test_text_that_looks_like_cel_must_be_computed(autojump_clock):
    modifier = tomllib.loads(fragments(DOCUMENTS, "compute_context = ")[0])
    assert await headers_after({"modifier": modifier}) == [{"file": "body.html"}]
    for text in fragments(DOCUMENTS, "\"(?:body|')"):
        with pytest.raises(MutationRejected, match="edge_schema"):
            await headers_after({"modifier": {"set_context": {"file": json.loads(text)}}})


def test_requires_refuses_a_node_without_its_ctx():
    node = {"type": "relay", **tomllib.loads(fragments(DOCUMENTS, "requires = ")[0])}
    with pytest.raises(MutationRejected, match="requirement_missing"):
        expand({"cells": {"inbox": node}})


def test_the_durations_and_the_cron_line_are_valid():
    durations = fragments(DOCUMENTS, r"\d+(?:ms|[smhdw])")
    assert {seconds(x) for x in durations} >= {0.25, 90, 300, 5400, 2 * 86400, 7 * 86400}
    [cron] = fragments(DOCUMENTS, r"\d+ \d+ \*")
    assert expand({"cells": {"t": {"type": "timer", "params": {"cron": cron}}}})[0]["/t"].cron == cron


def test_prometheus_accepts_the_configuration(tmp_path):
    (token := tmp_path / "colony.db.token").write_text("token")
    (tmp_path / "alerts.yml").write_text((ROOT / "docs/reference/alerts.yml").read_text())
    text = blocks(METRICS, "yaml")[0].replace("/path/to/colony.db.token", str(token))
    (config := tmp_path / "prometheus.yml").write_text(text)
    done = subprocess.run([need("promtool"), "check", "config", config], capture_output=True, text=True)
    assert done.returncode == 0 and "rules found" in done.stdout, done.stdout + done.stderr

import base64
import binascii
import json
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import nats as nats_py
import nkeys
import pytest
from nats.js import JetStreamContext

from cells.liveness.bridge import wire
from cells.liveness.bridge.cell import Bridge
from cells.liveness.bridge.messages import AskPeers
from cells.liveness.bridge.wire import (
    EmittedPayload,
    Frame,
    FrameHeader,
    FrameItem,
    MessageTicket,
    SendPayload,
)
from colony import open_colony
from tests.cells.liveness.rig import CELLS, Job, bridge, got, numbers, remote
from tests.programs import need
from tests.server.rig import on_asyncio, until


def node(nats, name, other, access=None):
    cells = {
        "bridge": bridge(nats, name, [other], access, exports={"seen": "seen"}),
        "far": remote(other, "seen"),
        "seen": {"type": "Recorder"},
    }
    return open_colony(root={"cells": cells}, cells=CELLS)


async def status(colony):
    return (await colony.ref("/bridge", Bridge).ask(Bridge.status, AskPeers()))[0]


async def cause(nats, access=None, name="a", other="b"):
    async def trouble():
        return (said := (await status(a)).trouble) != "connecting" and said

    async with node(nats, name, other, access) as a:
        return await until(trouble)


async def carries(nats, access_of_a, access_of_b=None):
    async with node(nats, "a", "b", access_of_a) as a, node(nats, "b", "a", access_of_b or access_of_a) as b:
        await a.tell("/far", Job(7))
        return await until(lambda: numbers(b.ledger, "/seen")) == [7]


@on_asyncio
async def test_a_server_without_jetstream_is_named_as_the_cause(nats):
    assert "no JetStream" in await cause(nats.start(jetstream=False))


@on_asyncio
async def test_a_token_authenticates_and_a_wrong_one_is_reported(nats):
    nats.start("authorization { token: open-sesame }")
    assert "check the credentials" in await cause(nats, {"token": "wrong"})
    assert await carries(nats, {"token": "open-sesame"})


def seed(prefix: int, number: int) -> nkeys.KeyPair:
    raw = bytes([nkeys.PREFIX_BYTE_SEED | prefix >> 5, (prefix & 31) << 3, *[number] * 32])
    return nkeys.from_seed(
        base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).rstrip(b"=")
    )


@on_asyncio
async def test_an_nkey_authenticates(nats, tmp_path):
    user = seed(nkeys.PREFIX_BYTE_USER, 1)
    (tmp_path / "user.nk").write_bytes(user.seed + b"\n")
    nats.start(f"authorization {{ users: [{{ nkey: {user.public_key.decode()} }}] }}")
    assert "missing.nk" in await cause(nats, {"nkey": str(tmp_path / "missing.nk")})
    assert await carries(nats, {"nkey": str(tmp_path / "user.nk")})


def jwt(issuer: nkeys.KeyPair, subject: nkeys.KeyPair, kind: str, **claims) -> str:
    def part(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    body["nats"] = {"type": kind, "version": 2, **claims}
    signed = b".".join(part(json.dumps(x).encode()) for x in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (signed + b"." + part(issuer.sign(signed))).decode()


@on_asyncio
async def test_a_credentials_file_authenticates(nats, tmp_path):
    operator, user = seed(nkeys.PREFIX_BYTE_OPERATOR, 1), seed(nkeys.PREFIX_BYTE_USER, 2)
    system, account = seed(nkeys.PREFIX_BYTE_ACCOUNT, 3), seed(nkeys.PREFIX_BYTE_ACCOUNT, 4)
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = free | dict.fromkeys(("conn", "disk_storage", "streams", "consumer"), -1)
    nats.start(f"""
        operator: {jwt(operator, operator, "operator")}
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload {{
            {system.public_key.decode()}: {jwt(operator, system, "account")}
            {account.public_key.decode()}: {jwt(operator, account, "account", limits=limits)}
        }}""")
    blocks = {"NATS USER JWT": jwt(account, user, "user", **free), "USER NKEY SEED": user.seed.decode()}
    text = "".join(f"-----BEGIN {name}-----\n{x}\n------END {name}------\n\n" for name, x in blocks.items())
    (tmp_path / "user.creds").write_text(text)
    assert "check the credentials" in await cause(nats)
    assert await carries(nats, {"credentials": str(tmp_path / "user.creds")})


@pytest.fixture
def certificate(tmp_path):
    files = {"certificate": str(tmp_path / "cert.pem"), "key": str(tmp_path / "key.pem")}
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-out", files["certificate"], "-keyout", files["key"]
    subprocess.run([need("openssl"), *request.split(), *names], check=True, capture_output=True)
    return files


@on_asyncio
async def test_tls_checks_both_ends(nats, certificate):
    pem, servers = certificate["certificate"], [f"tls://127.0.0.1:{nats.port}"]
    nats.start(
        f'tls {{ cert_file: "{pem}", key_file: "{certificate["key"]}", ca_file: "{pem}", verify: true }}'
    )
    assert "certificate verify failed" in await cause(nats, {"servers": servers, **certificate})
    assert await cause(nats, {"servers": servers, "ca": pem})
    assert await carries(nats, {"servers": servers, "ca": pem, **certificate})


@on_asyncio
async def test_tls_never_falls_back_to_plain_text(nats):
    assert "secure connection" in await cause(nats.start(), {"servers": [f"tls://127.0.0.1:{nats.port}"]})


def user(name: str) -> str:
    """As in docs/guides/fleet.md."""
    stream = f"colony_default_{name}"
    publish = [f"colony.default.*.{name}", f"$JS.API.*.*.{stream}", f"$JS.API.*.*.{stream}.>"]
    publish += [f"$JS.API.CONSUMER.*.*.{stream}.>", f"$JS.ACK.{stream}.>"]
    rights = f'publish: {json.dumps(publish)}, subscribe: "_INBOX.default.{name}.>"'
    return f"{{ user: {name}, password: secret-{name}, permissions: {{ {rights} }} }}"


@on_asyncio
async def test_permissions_tie_a_nodes_name_to_its_user(nats):
    nats.start(f"authorization {{ users: [{user('a')}, {user('b')}, {user('c')}] }}")
    login = {name: {"user": name, "password": f"secret-{name}"} for name in "abc"}
    assert await carries(nats, login["a"], login["b"])
    assert "permissions violation" in await cause(nats, login["c"])


@asynccontextmanager
async def posing(nats):
    """Give a colony `b`, and a function that publishes to it as a faulty peer might."""
    async with node(nats.start(), "b", "a") as b, await nats_py.connect(nats.url) as client:

        async def is_connected():
            return (await status(b)).connected_since

        async def publish(sender, *payloads, raw=None):
            items = [
                FrameItem(n + 1, n, x if isinstance(x, bytes) else wire.encode(x))
                for n, x in enumerate(payloads)
            ]
            frame = wire.encode(Frame(FrameHeader(1, "e", 0, {}), items))
            await client.jetstream().publish(f"colony.default.b.{sender}", raw or frame)

        await until(is_connected)
        yield b, publish


def send(route="Job", body=None, context=None):
    return SendPayload(
        "seen", MessageTicket("/far", 1, 1, route, None), body or wire.encode(Job(1)), context or {}
    )


@on_asyncio
async def test_a_faulty_peer_gets_nothing_delivered_and_blocks_nothing(nats, caplog):
    async with posing(nats) as (b, publish):
        await publish("stranger", send())
        await publish("a", raw=b"no frame")
        bad = [
            b"no payload",
            send(body=b"\xc1"),
            send("Proposal"),
            send("Started"),
            send(context={"x": "x" * 20_000}),
            EmittedPayload("/seen", "Job", wire.encode(Job(1)), {}),
        ]
        for _ in range(2):
            await publish("a", *bad, send(body=wire.encode(Job(2))))
        await until(lambda: got(b.ledger, "/seen"))
        await b.wait_idle()
        await b.flush()
        assert await numbers(b.ledger, "/seen") == [2]
        assert [x.code for x in await b.ledger.dead_letters()] == ["not_carried"] * len(bad)
    assert "'stranger', which is not among its peers" in caplog.text
    assert "cannot read a frame from a" in caplog.text


@on_asyncio
async def test_a_second_colony_with_the_same_name_is_refused(nats):
    async with node(nats.start(), "a", "b") as a, node(nats, "b", "a") as b:
        await a.tell("/far", Job(0))
        await until(lambda: numbers(b.ledger, "/seen"))
        async with await nats_py.connect(nats.url) as client:

            async def is_pulling():
                return (await client.jetstream().consumer_info("colony_default_b", "bridge")).num_waiting

            async def is_confirmed():
                return not (await status(a)).staged

            await until(is_confirmed)
            await until(is_pulling)
        assert "another colony is connected as b" in await cause(nats, name="b", other="a")


@on_asyncio
async def test_a_peer_that_never_connected_and_a_reconnection_are_logged(nats, caplog):
    async def logged(words):
        async def is_there():
            return words in caplog.text

        return await until(is_there)

    async with node(nats, "a", "bgi"):
        assert await logged("is not connected to NATS")
        nats.start()
        assert await logged("is connected to NATS now")
        assert await logged("bgi has not connected to this server yet")


@pytest.mark.parametrize("limited", ["server", "stream"])
@on_asyncio
async def test_messages_over_the_size_limit_of_a_server_or_stream_arrive_in_order(nats, limited):
    nats.start("max_payload: 16384" if limited == "server" else "")
    if limited == "stream":
        async with await nats_py.connect(nats.url) as client:
            stream = {
                "name": "colony_default_b",
                "subjects": ["colony.default.b.*"],
                "retention": "workqueue",
            }
            await client.jetstream().add_stream(**stream, max_msg_size=10_000)
    texts = ["small", "x" * 800_000, *["y" * 1000] * 100, "last"]
    async with node(nats, "a", "b") as a, node(nats, "b", "a") as b:
        for number, text in enumerate(texts):
            await a.tell("/far", Job(number, text))
        await until(lambda: numbers(b.ledger, "/seen", at_least=len(texts)))
        assert [each.fields["text"] for each in await got(b.ledger, "/seen")] == texts


@on_asyncio
async def test_of_two_colonies_with_one_name_that_start_together_one_gets_all_the_mail(nats, monkeypatch):
    bind, arrived, both = JetStreamContext.pull_subscribe_bind, [], anyio.Event()

    async def bind_together(self, consumer, stream):
        if stream == "colony_default_b":
            arrived.append(self)
            if len(arrived) == 2:
                both.set()
            await both.wait()
        return await bind(self, consumer, stream)

    async def all_seen():
        seen = sorted([await numbers(x.ledger, "/seen") for x in (one, other)])
        return sum(map(len, seen)) >= 10 and seen

    async def troubles():
        found = [(await status(x)).trouble or "" for x in (one, other)]
        return "connecting" not in found and found

    monkeypatch.setattr(JetStreamContext, "pull_subscribe_bind", bind_together)
    async with node(nats.start(), "b", "a") as one, node(nats, "b", "a") as other, node(nats, "a", "b") as a:
        assert "another colony is connected as b" in "".join(await until(troubles))
        for number in range(10):
            await a.tell("/far", Job(number))
        assert await until(all_seen) == [[], list(range(10))]


@on_asyncio
async def test_a_busy_colony_keeps_its_name_on_a_server_that_ties_names_to_users(nats, monkeypatch):
    async def busy(*_, **__):
        await anyio.sleep_forever()

    async def is_connected():
        return (await status(first)).connected_since

    guide = (Path(__file__).parents[4] / "docs/guides/fleet.md").read_text()
    [user] = re.findall(r"^\{ user: a.*?\} \}$", guide, re.DOTALL | re.MULTILINE)
    access = {"user": "a", "password": "..."}
    monkeypatch.setattr(JetStreamContext.PullSubscription, "fetch", busy)
    async with node(nats.start(f"authorization {{ users: [{user}] }}"), "a", "b", access) as first:
        since = await until(is_connected)
        for _ in range(4):
            assert "another colony is connected as a" in await cause(nats, access)
        assert await is_connected() == since

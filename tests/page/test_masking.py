import json

import pytest

from colony.page.builtin.masking import Mask
from tests.server.rig import served

BOT = "123456789:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw"


@pytest.mark.parametrize(
    ("name", "written", "shown"),
    [
        ("token", "hunter2", "•••"),
        ("botToken", "hunter2", "•••"),
        ("api_key", "hunter2", "•••"),
        ("key", "hunter2", "•••"),
        ("password", 1234, "•••"),
        ("token", "${BOT:-hunter2}", "${BOT:-•••}"),
        ("token", "$${hunter2}", "•••"),
        ("urls", [f"tgram://{BOT}/7", "ntfy://topic"], ["tgram://•••", "ntfy://•••"]),
        ("urls", ["tgram://${BOT}/77"], ["tgram://${BOT}•••"]),
        ("url", "https://ntfy.sh/my-topic", "https://ntfy.sh/•••"),
        ("url", "https://host?k=v", "https://host?•••"),
        ("servers", ["nats://me:hunter2@box:4222"], ["nats://•••@box:4222"]),
        ("servers", ["nats://me:hun/ter2@box"], ["nats://•••"]),
        ("headers", {"X-Mine": "hunter2"}, {"X-Mine": "•••"}),
        ("nats", {"user": "me", "password": "x"}, {"user": "me", "password": "•••"}),
        ("command", ["curl", "--token", "hunter2", "-v"], ["curl", "--token", "•••", "-v"]),
        ("command", "curl -u me:hunter2 --password=x -v", "curl -u ••• --password=••• -v"),
        ("note", f"use {BOT} or sk-abcdefghijklmnopqrs", "use ••• or •••"),
    ],
)
def test_a_secret_is_hidden_by_its_name_or_its_format(name, written, shown):
    assert Mask().params({name: written}) == {name: shown}


def test_values_that_are_not_secrets_are_not_masked():
    params = {
        "token": "${BOT}",
        "password": "",
        "urls": ["${PUSH_URL}"],
        "max_tokens": 256,
        "api_key_env": "OPENAI_KEY",
        "key": "box/web*",
        "endpoint": "http://localhost:8080/v1",
        "model": "bartowski/Meta-Llama-3.1-8B-Instruct-GGUF:Q4_K_M",
        "keyed": True,
    }
    assert Mask().params(params) == params


def test_a_hidden_secret_is_taken_out_of_other_text():
    mask = Mask()
    mask.params({"urls": [f"tgram://{BOT}/7"], "password": 'quo"ted-one'})
    assert mask.scrub(f'POST /bot{BOT}/send 7 "quo\\"ted-one"') == 'POST /bot•••/send 7 "•••"'


async def test_a_secret_in_a_mutation_is_masked_whether_or_not_the_door_could_read_it():
    node = {"name": "push", "template": "push", "params": {"urls": [f"tgram://{BOT}/1"]}}
    body = json.dumps({"diff": {"add_nodes": [node]}})
    async with served() as (_, client):
        for sent in body[:-1], body.replace("urls", "api_key"), body:
            await client.post("/colony/mutations", content=sent)
        pages = [
            (await client.get(f"/?{x}")).text for x in ("", "find=mutations", "mutation=1", "mutation=3")
        ]
    assert all("•••" in page and BOT not in page for page in pages)


def test_keys_that_are_equal_after_masking_are_all_kept():
    masked = Mask().value({"https://a.example/one": 1, "https://a.example/two": 2})
    assert masked == {"https://a.example/•••": 1, "https://a.example/••• (2)": 2}


@pytest.mark.parametrize("broken", ['a = 1\npassword = "hunter 22"\n[', '{"x": {"X-Auth": "hunter 22'])
def test_a_broken_document_is_masked_by_its_names(broken):
    assert "hunter" not in Mask().unreadable(broken) and "22" not in Mask().unreadable(broken)

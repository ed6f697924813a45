import json
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from colony import MutationRejected
from colony.server import counters
from tests.cells.liveness.rig import CELLS, Job
from tests.programs import need
from tests.server.rig import TOKEN, busy_colony, free_port, on_asyncio, served, until

RULES = Path(__file__).parents[2] / "docs/reference/alerts.yml"


async def scrape(colony, client) -> dict[tuple[str, ...], float]:
    await colony.flush()
    families = text_string_to_metric_families((await client.get("/metrics")).raise_for_status().text)
    return {(x.name, *x.labels.values()): x.value for family in families for x in family.samples}


@on_asyncio
async def test_turns_latency_depth_restarts_and_codes_are_counted():
    cells = {"quick": {"type": "Doubler"}, "slow": {"type": "Doubler", "params": {"delay": 0.11}}}
    async with served(root={"cells": cells}, cells=CELLS) as (colony, client):
        for number in -1, 1, 2, 3:
            await colony.tell("/quick", Job(number))
        await colony.tell("/slow", Job(1))
        with pytest.raises(MutationRejected):
            await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "nobody"}}]}})
        await colony.wait_idle()
        await scrape(colony, client)
        seen = await scrape(colony, client)  # A second scrape must not count anything twice.
        assert seen["colony_turns_total", "/quick"] == seen["colony_restarts_total", "/quick"] == 3
        assert seen["colony_turn_seconds_bucket", "/slow", "0.1"] == 0
        assert seen["colony_turn_seconds_bucket", "/quick", "600.0"] == 3
        assert seen["colony_turn_seconds_sum", "/slow"] >= 0.1
        assert seen["colony_dead_letters_total", "handler_failed"] == 1
        assert seen["colony_mutations_total", "match_no_hit"] == 1
        assert seen["colony_mutations_total", "schema"] == seen["colony_mailbox_depth", "/slow"] == 0
        for number in range(50):
            await colony.tell("/slow", Job(number))
        seen = await scrape(colony, client)
        assert seen["colony_mailbox_depth", "/slow"] > 0
        await colony.apply({"diff": {"remove_nodes": [{"match": {"name": "slow"}}]}})
        seen = await scrape(colony, client)
        assert ("colony_turns_total", "/slow") not in seen
        assert seen["colony_dead_letters_total", "cell_removed"] > 0


@on_asyncio
async def test_label_sets_are_bounded_and_nothing_goes_uncounted():
    names = [f"c{number}" for number in range(counters.MAX_CELLS + 30)]
    async with served(root={"cells": {x: {"type": "Doubler"} for x in names}}, cells=CELLS) as (
        colony,
        client,
    ):
        for name in names:
            await colony.tell(name, Job(1))
        await colony.wait_idle()
        turns = {
            key[1]: x for key, x in (await scrape(colony, client)).items() if key[0] == "colony_turns_total"
        }
    assert (len(turns), turns["other"], sum(turns.values())) == (counters.MAX_CELLS + 1, 30, len(names))


@on_asyncio
async def test_the_cells_own_metrics_count_each_emission_once(tmp_path):
    async with busy_colony(tmp_path) as (colony, client):

        async def judged():
            seen = await scrape(colony, client)
            return seen if seen["colony_council_exits_total", "inconclusive"] else None

        seen = await until(judged)
    assert seen["colony_deliveries_total", "critical"] == 1  # It took two edges.
    assert seen["colony_council_exits_total", "inconclusive"] == 1
    assert seen["colony_council_exits_total", "candidate"] == 0
    assert seen["colony_receipts_total", "idle"] == 1
    assert seen["colony_sibling", "b", "unknown"] == 1
    assert seen["colony_peer_up", "b"] == 0
    assert seen["colony_kv_slot_tokens", "0", "tiny.gguf", "1"] == 48
    assert seen["colony_kv_slot_bytes", "0", "tiny.gguf"] == 1 << 20
    assert not any(value for key, value in seen.items() if key[0] == "colony_metric_unreadable")


@asynccontextmanager
async def prometheus(folder: Path, target: str):
    job = {
        "job_name": "colony",
        "authorization": {"credentials": TOKEN},
        "static_configs": [{"targets": [target]}],
    }
    config = {"global": {"scrape_interval": "500ms"}, "rule_files": [str(RULES)], "scrape_configs": [job]}
    (file := folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = (
        f"--config.file={file}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address={address}",
    )

    async def query(expression: str) -> list[dict]:
        try:
            response = await client.get("/api/v1/query", params={"query": expression})
        except httpx.ConnectError:
            return []
        return response.json()["data"]["result"] if response.is_success else []

    async with (
        await anyio.open_process(
            [need("prometheus"), *options], stdout=None, stderr=subprocess.DEVNULL
        ) as server,
        httpx.AsyncClient(base_url=f"http://{address}", trust_env=False) as client,
    ):
        try:
            yield query
        finally:
            server.kill()


@on_asyncio
async def test_promtool_accepts_the_metrics_and_prometheus_scrapes_all_that_the_rules_name(tmp_path):
    async with (
        busy_colony(tmp_path) as (_, client),
        prometheus(tmp_path, client.base_url.netloc.decode()) as query,
    ):
        text = (await client.get("/metrics")).content
        await anyio.run_process([need("promtool"), "check", "metrics"], input=text)
        [critical] = await until(lambda: query('colony_deliveries_total{severity="critical"}'))
        assert critical["value"][1] == "1"
        scraped = {x["metric"]["__name__"] for x in await query('{job="colony"}')}
    assert set(re.findall(r"colony_\w+", RULES.read_text())) <= scraped


SERIES = {
    'up{job="colony"}': ("1x60", "0x60"),
    "colony_last_turn_timestamp_seconds": ("0+60x60", "0x60"),
    "colony_mailbox_depth": ("5x60", "5x60"),
    "colony_cell_stuck": ("0x60", "1x60"),
    "colony_turns_total": ("0+1x60", "7x60"),
    "colony_restarts_total": ("3x60", "0+1x60"),
    "colony_dead_letters_total": ("3x60", "0x30 1x30"),
    'colony_mutations_total{code="committed"}': ("0+9x60", "0x60"),
    'colony_mutations_total{code="schema"}': ("0x60", "0+1x60"),
    'colony_kv_slot_tokens{slot="0"}': ("50x60", "99x60"),
    "colony_kv_slot_capacity_tokens": ("100x60", "100x60"),
    'colony_council_exits_total{exit="inconclusive"}': ("0+1x60", "0+1x60"),
    'colony_council_exits_total{exit="candidate"}': ("0x30 1x30", "0x60"),
    'colony_sources{state="blind"}': ("0x60", "1x60"),
    'colony_outbox_messages{status="waiting"}': ("0x60", "1x60"),
    'colony_sibling{standing="silent"}': ("0x60", "1x60"),
    "colony_peer_up": ("1x60", "0x60"),
}


def test_every_rule_fires_for_an_unhealthy_colony_and_none_for_a_healthy_one(tmp_path):
    def hour(unhealthy: bool, expression: str, value: int) -> dict:
        return {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": values[unhealthy]} for name, values in SERIES.items()
            ],
            "promql_expr_test": [
                {"expr": expression, "eval_time": "59m", "exp_samples": [{"labels": "{}", "value": value}]}
            ],
        }

    rules = RULES.read_text().count("- alert:")
    tests = [
        hour(True, 'count(ALERTS{alertstate="firing"})', rules),
        hour(False, "count(ALERTS) or vector(0)", 0),
    ]
    (file := tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    subprocess.run([need("promtool"), "check", "rules", "--lint-fatal", RULES], check=True)
    subprocess.run([need("promtool"), "test", "rules", file], check=True)

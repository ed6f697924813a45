"""templates/mind for ninety virtual days on the scripted model: `python -m benchmarks.agent.ninety_days`.

News comes every hour and a person writes four times a day. On every seventh day a flood of percepts needs
more tokens than the budget. The colony is restarted every ten days.
"""

import tempfile
from pathlib import Path
from random import Random

import anyio
import psutil

from cells.agent.feeds.messages import FeedItem, News
from cells.agent.memory.cell import Memory, Recall
from cells.agent.messages import Percept
from cells.agent.mind.prompts import size_of
from cells.agent.tools import Toolbox, tool
from cells.alerts.sinks.base import Question
from colony import Colony
from colony.llm.request import CompletionRequest
from colony.testing import EPOCH, ScriptedModel, run, simulate

DAY = 86400
BUDGET, CONTEXT, QUOTA = 150_000, 12_000, 16 << 20

rng = Random(0)


def words(count: int) -> str:
    return " ".join(f"w{rng.randrange(3000)}" for _ in range(count))


class Shelf(Toolbox):
    @tool
    async def look_up(self, query: str) -> str:
        """Look something up."""
        return words(rng.choice((5, 50, 2000)))


class RandomActions:
    """A scripted model that takes a random one of the offered actions."""

    def __init__(self) -> None:
        self.largest = 0

    def __call__(self, request: CompletionRequest) -> object:
        self.largest = max(self.largest, size_of(request.messages))
        if request.json_schema is None:
            return words(40)
        if "anyOf" not in request.json_schema:
            return {"topic": "summary", "summary": request.messages[-1].content[:300]}
        name = rng.choice(request.json_schema["anyOf"])["properties"]["tool"]["const"]
        arguments: dict[str, dict[str, object]] = {
            "sleep": {"minutes": rng.randint(1, 600)},
            "keep_note": {"topic": words(2), "text": words(40)},
            "reply": {},
            "look_up": {"query": words(2)},
            "search_memory": {"query": words(3)},
        }
        return {"tool": name, "arguments": arguments.get(name, {"text": words(30)})}


async def simulate_day(colony: Colony, day: int) -> int:
    """Return the day's tokens. They are read from the ledger hourly, before retention prunes any."""
    tokens = 0
    for hour in range(24):
        began = day * DAY + hour * 3600
        await colony.tell(
            "/mind/filter", News([FeedItem("feed", "", words(8), words(30)) for _ in range(20)])
        )
        if hour % 6 == 5:
            await colony.tell("/mind", Question("owner", f"What about the garden, {words(10)}?"))
        for _ in range(30 * (day % 7 == 6 and hour == 9)):
            await colony.tell("/mind", Percept("Flood", words(300)))
        await anyio.sleep_until(began + 3600)
        await colony.flush()
        used = await colony.ledger.stats("/mind/thinker", since=EPOCH + began, until=EPOCH + began + 3600)
        tokens += used.prompt_tokens + used.output_tokens
    return tokens


async def main(db: Path) -> bool:
    params = {
        "thinker": {"daily_tokens": BUDGET, "time_zone": "UTC"},
        "ego": {"tools": ["/shelf"], "context": CONTEXT},
        "memory": {"max_archive": 1000},
        "drives": {"wants": {"curiosity": "Learn something.", "care": "Look after the garden."}},
        "console": {"enabled": False},
    }
    root = {"cells": {"mind": {"template": "mind", "params": params}, "shelf": {"type": "Shelf"}}}
    model, rows = ScriptedModel(script := RandomActions(), seconds=2), []
    print("day  largest prompt  tokens a day (least, most)  threads  archive  resident MB  database MB")
    for start in range(0, 90, 10):
        days, sizes, script.largest = [], [], 0
        async with simulate(db, root=root, cells=[Shelf], model=model, quota=QUOTA) as colony:
            for day in range(start, start + 10):
                days.append(await simulate_day(colony, day))
                sizes.append((await colony.ledger.totals()).bytes)
                model.requests.clear()
            kept = await colony.ref("/mind/memory", Memory).ask(Memory.recall, Recall(limit=1000))
            dead, resident = (await colony.ledger.totals()).dead_letters, psutil.Process().memory_info().rss
        rows.append((script.largest, max(days), resident, max(sizes), dead))
        print(
            f"{start + 10:3}  {script.largest:14,}  {min(days):16,} {max(days):9,}  {len(kept.threads):7}"
            f"  {kept.archived:7,}  {resident / 1e6:11.1f}  {max(sizes) / 1e6:11.1f}",
            flush=True,
        )
    prompt, tokens, _, size, dead = map(max, zip(*rows, strict=True))
    checks = {
        "prompt within its context": prompt <= CONTEXT,
        "no day over budget": tokens <= BUDGET,
        "memory within 5% of day 30's": rows[-1][2] <= 1.05 * rows[2][2],
        "database within its quota": size <= QUOTA,
        "no dead letter": not dead,
    }
    for claim, holds in checks.items():
        print(f"{'yes' if holds else 'NO '}  {claim}")
    return all(checks.values())


if __name__ == "__main__":
    # Use a RAM disk if there is one: only the size is measured, and 200,000 fsyncs would be slow.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:
        raise SystemExit(0 if run(main, Path(folder, "colony.db")) else 1)

"""A tool's earlier result is never presented as its current one."""

import itertools
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import pytest
from trio.abc import Clock

from cells.agent.messages import Percept
from cells.agent.mind.repetition import past_action, times_done
from cells.agent.tools import Toolbox, tool
from cells.alerts.sinks.base import Question
from colony import Colony
from colony.llm.request import CompletionRequest
from colony.testing import Crash, ScriptedModel, simulate
from tests.cells.agent.mind.stage import HOME, ask, call, mind, offered, readings
from tests.cells.agent.rig import HOUR

FIRST = "Read door.txt and tell me the door code."


def text_of(request: CompletionRequest) -> str:
    return "\n".join(message.content for message in request.messages)


def parrot(*actions: dict[str, object], seconds: float = 1) -> ScriptedModel:
    """Takes these actions and then never another. It answers with every code or reading in its prompt."""
    left = list(actions)

    def script(request: CompletionRequest) -> object:
        if "summary" in (request.json_schema or {}).get("properties", {}):
            return {"topic": "door code", "summary": "The door code is 4817."}
        if not offered(request):
            return " ".join(dict.fromkeys(re.findall(r"(?:is|reading) \d+", text_of(request)))) or "No idea."
        if left:
            return left.pop(0)
        return call("reply") if "reply" in offered(request) else call("sleep", minutes=6000)

    return ScriptedModel(script, seconds=seconds)


@asynccontextmanager
async def desk(model: ScriptedModel, read_only: bool = True) -> AsyncIterator[tuple[Colony, dict[str, str]]]:
    files = {"door.txt": "The door code is 4817."}

    class Desk(Toolbox):
        @tool(read_only=read_only)
        async def read_file(self, path: str, page: int = 1) -> str:
            """Read a file."""
            return files[path.removeprefix("./")]

        @tool
        async def change_code(self) -> str:
            """Change the code."""
            files["door.txt"] = "The door code is 9052."
            return "done"

    house = {"cells": {"mind": {"template": "mind", "params": {"ego": {"tools": ["/desk"]}}}}}
    root = {"cells": {"house": house, "desk": {"type": "Desk"}}}
    async with simulate(root=root, cells=[Desk], model=model) as colony:
        yield colony, files
        await colony.flush()
        assert await colony.ledger.dead_letters() == []


READ = call("read_file", path="door.txt")


@pytest.mark.parametrize("message", ["Read it again.", FIRST, "What is the door code?", "Und jetzt?"])
@pytest.mark.parametrize("seconds", [0, 1])
async def test_a_changed_file_is_read_anew_though_the_model_never_chooses_to(
    message: str, seconds: float, autojump_clock: Clock
) -> None:
    async with desk(parrot(READ, seconds=seconds)) as (colony, files):
        assert await ask(colony, FIRST) == "is 4817"
        for code in 9052, 9052, 3361, 4817:
            files["door.txt"] = f"The door code is {code}."
            assert await ask(colony, message) == f"is {code}"


async def test_a_change_beyond_a_threads_length_limit_is_detected(autojump_clock: Clock) -> None:
    async with desk(parrot(READ)) as (colony, files):
        for code in 4817, 9052:
            files["door.txt"] = f"{'word ' * 200}The door code is {code}."
            assert await ask(colony, FIRST) == f"is {code}"


async def test_a_file_that_is_gone_is_not_quoted(autojump_clock: Clock) -> None:
    async with desk(model := parrot(READ)) as (colony, files):
        await ask(colony, FIRST)
        files.clear()
        assert await ask(colony, FIRST) == "No idea."
    assert "read_file(path=door.txt) failed" in text_of(model.requests[-1])


async def test_a_summary_is_outdated_with_its_source(
    autojump_clock: Clock,
) -> None:
    async with desk(model := parrot(READ)) as (colony, files):
        await ask(colony, FIRST)
        await ask(colony, FIRST + " Now.")
        await anyio.sleep(13 * HOUR)
        assert any("summary" in str(request.json_schema) for request in model.requests)
        files["door.txt"] = "The door code is 9052."
        assert await ask(colony, "What is the door code?") == "is 9052"


async def test_the_same_call_in_another_form_outdates_the_first(autojump_clock: Clock) -> None:
    other, search = call("read_file", path="./door.txt", page=1), call("search_memory", query="4817")
    model = parrot(READ, call("reply"), other, call("reply"), search)
    async with desk(model, read_only=False) as (colony, files):
        await ask(colony, FIRST)
        files["door.txt"] = "The door code is 9052."
        assert await ask(colony, FIRST) == "is 9052"
        await ask(colony, "What was it before?")
    assert "(outdated) The door code is 4817." in text_of(model.requests[-1])


async def test_a_turn_may_read_what_it_has_changed_but_changes_it_once(autojump_clock: Clock) -> None:
    change = call("change_code")
    async with desk(model := parrot(READ, change, READ, change)) as (colony, _):
        assert await ask(colony, "Set a new one.") == "is 9052"
    assert text_of(model.requests[-1]).count("Result of change_code") == 1


async def test_the_agents_own_note_stays_in_view_and_is_marked(autojump_clock: Clock) -> None:
    note = call("keep_note", topic="door", text="The code is 4817.")
    async with desk(model := parrot(READ, note)) as (colony, files):
        await colony.tell(HOME, Percept("Test", "See to the door."))
        await anyio.sleep(60)
        files["door.txt"] = "The door code is 9052."
        assert await ask(colony, "What is the door code?") == "is 9052"
        await colony.tell(HOME, Percept("Test", "See to the door."))
        await anyio.sleep(60)
    assert "door: (outdated) The code is 4817." in text_of(model.requests[-1])


def lazy(request: CompletionRequest) -> object:
    """Reads the meter only if it can see no reading."""
    seen = re.findall(r"reading \d+", text_of(request))
    if not offered(request):
        return " ".join(dict.fromkeys(seen)) or "Hm."
    if not seen:
        return call("read_meter")
    return call("reply") if "reply" in offered(request) else call("sleep", minutes=600)


async def test_a_model_that_may_call_a_tool_is_not_shown_what_it_gave_before(autojump_clock: Clock) -> None:
    async with mind(ScriptedModel(lazy, seconds=1)) as colony:
        assert [await ask(colony, "The meter?") for _ in range(3)] == ["reading 1", "reading 2", "reading 3"]
        for _ in range(2):
            await colony.tell(HOME, Percept("Test", "Look at the meter."))
        await anyio.sleep(60)
        assert await readings(colony) == 5


async def test_a_tool_that_may_act_is_not_called_unasked_and_the_person_is_told(
    autojump_clock: Clock,
) -> None:
    async with mind(parrot(call("read_meter"))) as colony:
        assert await ask(colony, "The meter?") == "reading 1"
        await anyio.sleep(2 * HOUR)
        assert (
            await ask(colony, "Again.")
            == "reading 1\n(From memory, not checked now: read_meter, 2 hours ago.)"
        )
        assert await readings(colony) == 1


async def test_a_crash_at_any_commit_reads_again_once(tmp_path: Path, autojump_clock: Clock) -> None:
    ego = {"read_only": ["read_meter"]}
    for commits in itertools.count(2):
        db, model, finished = tmp_path / f"{commits}", parrot(call("read_meter")), False
        async with mind(model, db, ego=ego) as colony:
            await ask(colony, "The meter?")
        with suppress(Crash):
            async with mind(model, db, commits, ego=ego) as colony:
                await colony.tell(HOME, Question("test", "Again."))
                await anyio.sleep(60)
            finished = True
        async with mind(model, db, ego=ego) as colony:
            await anyio.sleep(60)
            assert f"reading {await readings(colony)}" in text_of(model.requests[-1])
            assert "reading 3" not in text_of(model.requests[-1])
        if finished:
            break
    assert "reading 2" in text_of(model.requests[-1])


@pytest.mark.parametrize(
    ("old", "new"), [("is on", "is not on"), ("x " * 400 + "1", "x " * 400 + "2")], ids=["not", "late"]
)
def test_any_change_in_a_result_is_no_repetition(old: str, new: str) -> None:
    earlier = [past_action(0, "read", "a", old)]
    assert [times_done(past_action(1, "read", "a", text), earlier) for text in (old, new)] == [1, 0]

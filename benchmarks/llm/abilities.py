"""Tests each kind of call on a real thinking model: in this process, and through llama-server."""

import datetime
import math
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import anyio
from pydantic import BaseModel, Field

from benchmarks.llm.contenders import serve
from benchmarks.llm.harness import Bench, run_in_subprocess, verdict
from benchmarks.llm.workload import TextGenerator
from colony.llm import ChatMessage, Model, ModelError, ModelSpec, open_model
from colony.llm.llama.chat import ChatPlanner
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.load import model_file
from colony.llm.request import CompletionRequest
from colony.llm.tools import PydanticTools

MODEL = "HuggingFaceTB/SmolLM3-3B"
THOUGHT_TOKENS = 48

_LANE_TOKENS = 1024


class Outage(BaseModel):
    service: str
    day: datetime.date = Field(description="The day on which it failed")


class Restart(BaseModel):
    """Restart a service."""

    service: str


class FreeSpace(BaseModel):
    """Report how much space a folder's disk has free."""

    folder: str


_TOOLS: list[type[BaseModel]] = [Restart, FreeSpace]
_TOOL_QUESTION, _TOOL_RESULT = "How much space is free in /var?", "37 GB"


def _ask(question: str) -> list[ChatMessage]:
    return [ChatMessage("system", "Be brief."), ChatMessage("user", question)]


async def _answers(model: Model) -> tuple[str, bool]:
    reply = await model.chat(_ask("What is the capital of France?"), max_tokens=16)
    return repr(reply.value), "Paris" in reply.value and not reply.reasoning and "think>" not in reply.value


async def _scores(model: Model) -> tuple[str, bool]:
    yes = []
    for country in "France", "Japan":
        reply = await model.score(_ask(f"Is Paris in {country}? Answer Yes or No."), ["Yes", "No"])
        yes.append((math.exp(reply.value["Yes"]), math.exp(reply.value["No"])))
    (right, _), (_, wrong) = yes
    return f"Yes {right:.3f} for France, No {wrong:.3f} for Japan", min(right, wrong) > 0.5


async def _thinks(model: Model) -> tuple[str, bool]:
    reply = await model.chat(_ask("What is 17 + 26?"), think=THOUGHT_TOKENS, max_tokens=48)
    thought = reply.usage.reasoning_tokens
    split = bool(reply.reasoning.strip()) and "think>" not in reply.reasoning + reply.value
    met = split and 0 < thought <= THOUGHT_TOKENS and "43" in reply.value
    return f"{thought} tokens of thought, then {reply.value!r}", met


async def _fills_a_schema(model: Model) -> tuple[str, bool]:
    question = _ask("Record this outage: nginx failed on the 14th of March, 2025.")
    outage = (await model.answer(question, Outage, max_tokens=48)).value
    return repr(outage), outage == Outage(service="nginx", day=datetime.date(2025, 3, 14))


async def _calls_a_tool(model: Model) -> tuple[str, bool]:
    call = (await model.call_tool(_ask(_TOOL_QUESTION), _TOOLS, max_tokens=48)).value
    reply = await model.chat([*_ask(_TOOL_QUESTION), *call.with_result(_TOOL_RESULT)], max_tokens=32)
    met = call.tool == FreeSpace(folder="/var") and "37" in reply.value
    return f"{call.tool!r}, then {reply.value!r}", met


_CHECKS: dict[str, tuple[Callable[[Model], Awaitable[tuple[str, bool]]], str]] = {
    "answers": (_answers, "Paris, with no thought"),
    "scores": (_scores, "both over 0.5"),
    "thinks": (_thinks, f"1 to {THOUGHT_TOKENS} tokens, apart from an answer of 43"),
    "fills a schema": (_fills_a_schema, "nginx, 2025-03-14"),
    "calls a tool": (_calls_a_tool, "FreeSpace of /var, then its result"),
}


def abilities(bench: Bench) -> Iterator[bool]:
    server = bench.server()
    yield from run_in_subprocess(_in_process, bench.threads)
    with tempfile.TemporaryDirectory() as log:
        yield from run_in_subprocess(_through_a_server, server, bench.threads, log)
        prompts = [file.read_text() for file in Path(log).iterdir()]
    yield _uses_native_tools(
        "llama-server", [text for text in prompts if _TOOL_QUESTION in text and _TOOL_RESULT not in text]
    )


async def _in_process(threads: int) -> list[bool]:
    results = await _check("in process", ModelSpec(MODEL, 1, _LANE_TOKENS, threads))
    model = TextGenerator(await model_file(MODEL)).model
    request = CompletionRequest(
        tuple(_ask(_TOOL_QUESTION)), tools=PydanticTools(_TOOLS).specs(), max_tokens=48
    )
    tokens = next(ChatPlanner(MODEL, model).plan(request, _LANE_TOKENS, None).steps)
    prompt = b"".join(map(Vocabulary(model).piece, tokens)).decode()
    return [*results, _uses_native_tools("in process", [prompt])]


async def _through_a_server(binary: Path, threads: int, log: str) -> list[bool]:
    flags = "-np", "1", "-c", str(_LANE_TOKENS), "-t", str(threads), "--log-prompts-dir", log
    async with serve(binary, await model_file(MODEL), *flags) as url:
        return await _check("llama-server", ModelSpec(MODEL, 1, _LANE_TOKENS, endpoint=url))


def _uses_native_tools(where: str, prompts: list[str]) -> bool:
    """A reply does not show whether colony fell back to plain JSON, but the prompts of the call do."""
    found = sum("<tools>" in prompt for prompt in prompts)
    what = f"{where}, prompts of the call with the template's own list of tools"
    return verdict(what, f"{found} of {len(prompts)}", "1 of 1", found == len(prompts) == 1)


async def _check(where: str, spec: ModelSpec) -> list[bool]:
    results = []
    async with open_model(spec) as model:
        for name, (check, target) in _CHECKS.items():
            began = anyio.current_time()
            try:
                figure, met = await check(model)
            except ModelError as error:
                figure, met = f"{type(error).__name__}: {error}", False
            what = f"{where}, {name} in {anyio.current_time() - began:.0f} s"
            results.append(verdict(what, figure, target, met))
    return results

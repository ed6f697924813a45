import functools
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Annotated

import anyio
import pytest
from msgspec import Struct
from pydantic import BaseModel, Field

from colony import Cell, Context, handler, open_colony, step_key
from colony.llm import FunctionCall, Reply, Usage
from colony.testing import ScriptedModel
from colony.tools import Approval, Tool, run_tools
from tests.tools.rig import SPEC, Go, call, outcome, told


class Address(BaseModel):
    city: str


class Shop:
    async def ship(
        self,
        client: "Unknown",  # noqa: F821
        /,
        customer: str,
        to: Address,
        day: date,
        boxes: Annotated[int, Field(ge=1)] = 1,
    ) -> str:
        """Send an order."""
        return f"{client} {customer} {to.city} {day:%A} {boxes}"


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


async def results(tool, *calls):
    model = ScriptedModel([*calls, "Done."])
    await outcome(lambda ctx: run_tools(ctx, SPEC, "Go.", [tool]), model)
    return told(model)


@pytest.mark.parametrize("wrap", [lambda x: x, logged], ids=["plain", "decorated"])
async def test_what_is_bound_is_hidden_from_the_model_and_cannot_be_replaced(wrap, autojump_clock):
    tool = Tool(wrap(partial(Shop().ship, "post", customer="ada")))
    assert (tool.name, list(tool.schema["properties"])) == ("ship", ["to", "day", "boxes"])
    assert tool.description.startswith("Send an order.") and tool.schema["required"] == ["to", "day"]
    order = {"to": {"city": "Oslo"}, "day": "2026-01-01"}
    calls = call("ship", **order), call("ship", customer="eve", **order), call("ship", boxes=0, **order)
    sent, other, none = await results(tool, *calls)
    assert sent == "post ada Oslo Thursday 1"
    assert "customer: Extra inputs" in other and "boxes: Input should be greater" in none


async def test_a_parameter_may_have_any_name_and_kind(autojump_clock):
    def odd(first: int, /, schema: str, *, _id: int, model_config: int = Field(4, gt=0)) -> list[object]:
        return [first, schema, _id, model_config]

    assert await results(odd, call("odd", first=1, schema="s", _id=3)) == ['[1,"s",3,4]']


async def test_a_float_is_never_nan(autojump_clock):
    def pay(euros: float) -> None: ...

    assert "finite number" in (await results(pay, call("pay", euros="nan")))[0]


async def test_a_json_schema_takes_the_place_of_the_signature(autojump_clock):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tool = Tool(lambda **given: given, name="echo", schema=schema)
    good, bad = await results(tool, call("echo", n=1), call("echo", n="one"))
    assert good == '{"n":1}' and "is not of type 'integer'" in bad


class Row(Struct):
    day: date


@dataclass
class Point:
    x: float


class Unprintable:
    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        (
            [Row(date(2026, 1, 2)), Point(1.5), Address(city="Oslo")],
            '[{"day":"2026-01-02"},{"x":1.5},{"city":"Oslo"}]',
        ),
        (b"\xff", '"_w=="'),
        ("half \ud800", "half ?"),
        (Unprintable(), "a Unprintable that cannot be written as text"),
        ("é" * 5000, "é" * 33 + "... (cut off; it has 10,000 bytes)"),
    ],
    ids=["none", "objects", "bytes", "surrogate", "unprintable", "long"],
)
async def test_any_result_becomes_bounded_text(value, text, autojump_clock):
    def fetch() -> object:
        return value

    assert await results(Tool(fetch, max_result_bytes=100), call("fetch")) == [text]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_plain_function_gets_a_thread_and_every_call_its_own_key(backend):
    def plain() -> str:
        return f"{threading.current_thread() is threading.main_thread()} {step_key()}"

    async def waits() -> str:
        return plain()

    async def choose(messages, tools):
        names = ["plain", "plain", "waits"][len(messages) // 2 :]
        return Reply(FunctionCall(names[0], "{}") if names else "Done.", Usage())

    class Agent(Cell):
        @handler
        async def go(self, _: Go, ctx: Context[None]) -> list[str]:
            return [
                x.text
                for x in (await run_tools(ctx, choose, "Go.", [Tool(plain, repeatable=True), waits])).results
            ]

    async def main():
        async with open_colony() as colony:
            return await (await colony.spawn("/agent", Agent())).ask(Agent.go, Go())

    on_the_loop, keys = zip(*map(str.split, anyio.run(main, backend=backend)), strict=True)
    assert on_the_loop == ("False", "False", "True") and len(set(keys)) == 3


def untyped(order): ...
def starred(*orders: str): ...
def with_client(client: threading.Thread): ...
def refund(cents: int): ...
def pages():
    yield 1


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Tool(untyped), "order of the tool untyped has no type"),
        (lambda: Tool(starred), r"takes \*orders: str"),
        (lambda: Tool(with_client), "with_client has no JSON Schema.*Thread.*functools.partial"),
        (lambda: Tool(Shop().ship), "the type of client in the tool ship is unknown"),
        (lambda: Tool(lambda: 1), "a lambda has no name"),
        (lambda: Tool(pages), "is a generator"),
        (lambda: Tool(Address), "is not a tool"),
        (lambda: Tool(refund, name="a\nb"), "printable"),
        (lambda: Tool(refund, schema={"type": "array"}), '"type": "object"'),
        (lambda: Tool(refund, max_uses=0), "max_uses is 0"),
        (lambda: Tool(refund, max_result_bytes=1), "max_result_bytes is 1"),
        (lambda: Tool(refund, True), r"pass an Approval\("),
        (lambda: Tool(refund, Approval(when=lambda cent: True)), "did you mean 'cents'"),
        (lambda: Approval(Go), "pass Decision or a subclass"),
        (lambda: Approval(when=True), "when is True"),
        (lambda: Approval(timeout=0), "timeout is 0"),
    ],
    ids=lambda x: x[:30] if isinstance(x, str) else "",
)
def test_a_bad_tool_is_refused_with_the_cause(make, error):
    with pytest.raises((TypeError, ValueError), match=error):
        make()

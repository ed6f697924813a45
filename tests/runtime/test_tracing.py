"""OpenTelemetry spans."""

from contextlib import suppress

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from colony import Cell, Context, handler, open_colony
from colony.llm import ChatMessage, ModelSpec
from colony.testing import ScriptedModel, simulate
from colony.tools import run_tools
from tests.runtime.rig import on_both_backends
from tests.runtime.stage import cell_that
from tests.specimens import Add, Counter, Note, Sink, edges, heard

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def provider():
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    provider.spans = exporter.get_finished_spans
    return provider


def tree(spans):
    names = {span.context.span_id: span.name for span in spans}
    return sorted((span.name, span.parent and names.get(span.parent.span_id, "outside")) for span in spans)


@on_both_backends
async def test_a_request_its_turns_and_a_step_in_a_thread_are_one_trace(provider):
    tracer = provider.get_tracer("app")

    def pay() -> None:
        tracer.start_span("POST /charges").end()

    class Front(Cell):
        emits = (Note,)

        @handler
        async def note(self, note: Note, ctx: Context[None]) -> None:
            await ctx.step("pay 17", pay)
            await ctx.ask("/counter", Counter.add, Add())
            ctx.emit(note)

    with tracer.start_as_current_span("start-up"):
        async with open_colony(tracer_provider=provider) as colony:
            front = await colony.spawn("/front", Front())
            await colony.spawn("/counter", Counter())
            await colony.spawn("/sink", Sink())
            await colony.apply({"diff": {"add_edges": edges(("front", "sink"))}})
            with tracer.start_as_current_span("request"):
                await front.ask(Front.note, Note())
            await colony.wait_idle()
    assert tree(provider.spans()) == [
        ("POST /charges", "step pay"),
        ("process /counter", "process /front"),
        ("process /front", "request"),
        ("process /sink", "process /front"),
        ("request", "start-up"),
        ("start-up", None),
        ("step pay", "process /front"),
    ]


async def test_traceparent_outlasts_a_wait_a_restart_and_a_failure_and_no_text_leaks(
    provider, tmp_path, autojump_clock
):
    async def body(ctx):
        await ctx.model(ModelSpec("m")).chat([ChatMessage("user", "secret")], max_tokens=9)
        await ctx.sleep(100)
        if ctx.attempt == 1:
            raise OSError("secret")
        ctx.tell("/sink", Note())

    for boot in range(2):
        async with simulate(
            tmp_path / "c.db", tracer_provider=provider, model=ScriptedModel(["secret"])
        ) as colony:
            await colony.spawn("/actor", cell_that(body)())
            await colony.spawn("/sink", Sink())
            if not boot:
                await colony.tell("/actor", Note("secret"), context={"traceparent": PARENT})
            await anyio.sleep(60)
            notes = await heard(colony)
    spans = [span for span in provider.spans() if f"{span.context.trace_id:032x}" in PARENT]
    chat, waited, failed, done, sink = spans
    assert {x.parent.span_id for x in (waited, failed, done)} == {0xB7AD6B7169203331}
    assert (waited.attributes["colony.waits_for"], waited.status.status_code) == ("sleep", StatusCode.UNSET)
    assert (failed.attributes["error.type"], failed.status.status_code) == ("OSError", StatusCode.ERROR)
    assert (done.attributes["colony.attempt"], done.kind) == (2, SpanKind.CONSUMER)
    assert sink.parent.span_id == done.context.span_id
    assert f"-{sink.context.span_id:016x}-" in notes[0][3]["traceparent"]
    assert (chat.name, chat.attributes["gen_ai.request.max_tokens"]) == ("chat m", 9)
    assert chat.attributes["gen_ai.usage.output_tokens"] == 1 < chat.attributes["gen_ai.usage.input_tokens"]
    assert not any("secret" in span.to_json() for span in spans)


@pytest.mark.parametrize("parent", ["nonsense", 17])
async def test_a_malformed_traceparent_begins_a_trace_and_a_hung_turn_is_an_error(
    provider, parent, autojump_clock
):
    async def body(ctx):
        with suppress(Exception):
            await anyio.sleep_forever()

    async with simulate(tracer_provider=provider) as colony:
        await colony.spawn("/actor", cell_that(body, timeout=5)())
        await colony.tell("/actor", Note(), context={"traceparent": parent})
        await anyio.sleep(10)
    [span] = provider.spans()
    assert (span.parent, span.attributes["error.type"]) == (None, "handler_timed_out")


async def test_a_tool_is_a_span_by_the_genai_conventions(provider):
    def price(order: int) -> int:
        return order

    async def body(ctx):
        await run_tools(ctx, ModelSpec("m"), "How much?", [price])

    model = ScriptedModel([{"name": "price", "arguments": {"order": 1}}, "One euro"])
    async with simulate(tracer_provider=provider, model=model) as colony:
        await colony.spawn("/actor", cell_that(body)())
        await colony.tell("/actor", Note())
        await colony.wait_idle()
    [tool] = [span for span in provider.spans() if span.name == "execute_tool price"]
    assert (tool.attributes["gen_ai.operation.name"], tool.attributes["gen_ai.tool.name"]) == (
        "execute_tool",
        "price",
    )
    assert [span.name for span in provider.spans()].count("chat m") == 2

"""colony, llama-cpp-python's own class and llama-server, behind one function each."""

import subprocess
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import httpx
import msgspec

from benchmarks.llm.rpc import free_port
from benchmarks.llm.workload import Chat, ContenderReply
from colony.llm import ChatMessage, ModelSpec, open_model

_SECONDS_TO_START = 300


@dataclass(frozen=True)
class Setup:
    """What all contenders have in common."""

    spec: ModelSpec
    gpu_layers: int
    experts_in_ram: int
    """`gpu_layers` and this copy the placement of the weights in colony's plan."""
    rpc: str | None


@asynccontextmanager
async def colony(setup: Setup) -> AsyncIterator[Chat]:
    async with open_model(setup.spec) as model:

        async def chat(member: int, messages: list[ChatMessage], max_tokens: int) -> ContenderReply:
            reply = await model.chat(messages, lane=str(member), max_tokens=max_tokens)
            used = reply.usage
            return ContenderReply(reply.value, used.prompt_tokens - used.reused_tokens, used.output_tokens)

        yield chat


@asynccontextmanager
async def stock(setup: Setup) -> AsyncIterator[Chat]:
    """It has one sequence, so a call holds the event loop and the members take turns."""
    from llama_cpp import Llama

    llama: Any = Llama(
        setup.spec.name,
        n_ctx=setup.spec.tokens_per_lane,
        n_threads=setup.spec.threads,
        n_threads_batch=setup.spec.threads,
        flash_attn=True,
        verbose=False,
    )
    batches: list[int] = []
    evaluate = llama.eval

    def counting(tokens: Sequence[int]) -> None:
        batches.append(len(tokens))
        evaluate(tokens)

    async def chat(_: int, messages: list[ChatMessage], max_tokens: int) -> ContenderReply:
        batches.clear()
        done = llama.create_chat_completion(
            msgspec.to_builtins(messages), max_tokens=max_tokens, temperature=0
        )
        return ContenderReply(
            done["choices"][0]["message"]["content"], batches[0], done["usage"]["completion_tokens"]
        )

    llama.eval = counting
    with closing(llama):
        yield chat


@asynccontextmanager
async def server(setup: Setup, binary: Path, *flags: str) -> AsyncIterator[Chat]:
    spec = setup.spec
    options = {
        "--rpc": setup.rpc,
        "--parallel": spec.lanes,
        "--ctx-size": spec.lanes * spec.tokens_per_lane,
        "--threads": spec.threads,
        "--threads-batch": spec.threads,
        "--flash-attn": "on",
        "--fit": "off",
        "--gpu-layers": "all" if setup.gpu_layers < 0 else setup.gpu_layers,
        "--n-cpu-moe": setup.experts_in_ram,
        "--reasoning": "off",
        # Every member has a slot, so copying idle slots to the host would only cost the server time.
        "--cache-ram": 0,
    }
    given = [word for name, value in options.items() if value is not None for word in (name, str(value))]
    async with (
        serve(binary, Path(spec.name), *given, *flags) as url,
        httpx.AsyncClient(base_url=url, timeout=3600, trust_env=False) as client,
    ):

        async def chat(member: int, messages: list[ChatMessage], max_tokens: int) -> ContenderReply:
            body = {"messages": msgspec.to_builtins(messages), "max_tokens": max_tokens, "temperature": 0}
            # A slot of its own keeps each member warm, as a named lane does.
            response = await client.post("chat/completions", json=body | {"id_slot": member})
            done = response.raise_for_status().json()
            text, timings = done["choices"][0]["message"]["content"], done["timings"]
            return ContenderReply(text, timings["prompt_n"], timings["predicted_n"])

        yield chat


@asynccontextmanager
async def serve(binary: Path, model: Path, *flags: str) -> AsyncIterator[str]:
    """Run llama-server on a free port of the loopback address, and give its base URL once it is ready."""
    port = free_port()
    command = [str(binary), "-m", str(model), "--host", "127.0.0.1", "--port", str(port), *flags]
    with tempfile.TemporaryFile() as log:
        async with await anyio.open_process(command, stdout=log, stderr=subprocess.STDOUT) as process:
            try:
                with anyio.fail_after(_SECONDS_TO_START):
                    while process.returncode is None and not await _healthy(port):  # noqa: ASYNC110
                        await anyio.sleep(0.1)
                if process.returncode is not None:
                    log.seek(0)
                    raise RuntimeError(
                        f"{binary} did not start: {log.read().decode(errors='replace')[-500:]}"
                    )
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                with suppress(ProcessLookupError):
                    process.kill()


async def _healthy(port: int) -> bool:
    with suppress(httpx.TransportError):
        async with httpx.AsyncClient(trust_env=False) as client:
            return (await client.get(f"http://127.0.0.1:{port}/health")).is_success
    return False

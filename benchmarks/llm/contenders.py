"""colony, llama-cpp-python's own class and llama-server, behind one function each."""

import socket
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

from benchmarks.llm.workload import LANE_TOKENS, REPLY_TOKENS, Chat, Said
from colony.llm import ChatMessage, ModelSpec, open_model

_SECONDS_TO_START = 300


@dataclass(frozen=True)
class Setup:
    """What all contenders have in common."""

    path: Path
    threads: int
    lanes: int


@asynccontextmanager
async def colony(setup: Setup) -> AsyncIterator[Chat]:
    async with open_model(ModelSpec(str(setup.path), setup.lanes, LANE_TOKENS, setup.threads)) as model:

        async def chat(member: int, messages: list[ChatMessage]) -> Said:
            reply = await model.chat(messages, lane=str(member), max_tokens=REPLY_TOKENS)
            used = reply.usage
            return Said(reply.value, used.prompt_tokens - used.reused_tokens, used.output_tokens)

        yield chat


@asynccontextmanager
async def stock(setup: Setup) -> AsyncIterator[Chat]:
    """It has one sequence, so a call holds the event loop and the members take turns."""
    from llama_cpp import Llama

    llama: Any = Llama(
        str(setup.path),
        n_ctx=LANE_TOKENS,
        n_threads=setup.threads,
        n_threads_batch=setup.threads,
        n_gpu_layers=-1,
        flash_attn=True,
        verbose=False,
    )
    batches: list[int] = []
    evaluate = llama.eval

    def counting(tokens: Sequence[int]) -> None:
        batches.append(len(tokens))
        evaluate(tokens)

    async def chat(_: int, messages: list[ChatMessage]) -> Said:
        batches.clear()
        done = llama.create_chat_completion(
            msgspec.to_builtins(messages), max_tokens=REPLY_TOKENS, temperature=0
        )
        return Said(done["choices"][0]["message"]["content"], batches[0], done["usage"]["completion_tokens"])

    llama.eval = counting
    with closing(llama):
        yield chat


@asynccontextmanager
async def server(setup: Setup, binary: Path, *flags: str) -> AsyncIterator[Chat]:
    threads, lanes = str(setup.threads), setup.lanes
    sizes = "-np", str(lanes), "-c", str(lanes * LANE_TOKENS), "-t", threads, "-tb", threads
    # Every member has a slot, so copying idle slots to the host would only cost the server time.
    async with (
        serve(binary, setup.path, *sizes, "-fa", "on", "-ngl", "999", "--cache-ram", "0", *flags) as url,
        httpx.AsyncClient(base_url=url, timeout=3600, trust_env=False) as client,
    ):

        async def chat(member: int, messages: list[ChatMessage]) -> Said:
            body = {"messages": msgspec.to_builtins(messages), "max_tokens": REPLY_TOKENS, "temperature": 0}
            # A slot of its own keeps each member warm, as a named lane does.
            response = await client.post("chat/completions", json=body | {"id_slot": member})
            done = response.raise_for_status().json()
            text, timings = done["choices"][0]["message"]["content"], done["timings"]
            return Said(text, timings["prompt_n"], timings["predicted_n"])

        yield chat


@asynccontextmanager
async def serve(binary: Path, model: Path, *flags: str) -> AsyncIterator[str]:
    """Run llama-server on a free port of the loopback address, and give its base URL once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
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

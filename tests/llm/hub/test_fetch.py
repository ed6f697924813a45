"""Downloads and conversions, against a stand-in for Hugging Face on loopback."""

import fcntl
import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import pytest
from msgspec.structs import replace

from benchmarks.llm.shapes import Shape, write_random
from colony.llm import ChatMessage, ModelError, ModelSpec, open_model
from colony.llm.capacity.kv_report import MemoryPlan, plan
from colony.llm.child_process import in_child
from colony.llm.model_files import cache_entry
from tests.llm.hub.repositories import as_bytes, llama_files

COMMIT = "c0" * 20


class Hub(ThreadingHTTPServer):
    """Serves `files` as the repository owner/repo. A file named stall.gguf never arrives."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files: dict[str, bytes] = {}
        self.requests: list[str] = []
        self.stalled, self.finished = threading.Event(), threading.Event()


class HubHandler(BaseHTTPRequestHandler):
    server: Hub

    def do_GET(self) -> None:
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(f"{self.command} {path}")
        if path == "/api/models/owner/repo":
            listing = {"id": "owner/repo", "sha": COMMIT, "siblings": [{"rfilename": f} for f in hub.files]}
            body: bytes | None = json.dumps(listing).encode()
        else:
            body = hub.files.get(path.removeprefix(f"/owner/repo/resolve/{COMMIT}/"))
        self.send_response(404 if body is None else 200)
        self.send_header(
            "X-Error-Code" if body is None else "X-Repo-Commit", COMMIT if body else "RepoNotFound"
        )
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET" and path.endswith("stall.gguf"):
            hub.stalled.set()
            hub.finished.wait(60)
        elif self.command == "GET" and body:
            with suppress(ConnectionError):  # A client that reads only the header disconnects.
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


@pytest.fixture
def hub(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        for name in "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN":
            monkeypatch.delenv(name, raising=False)
        yield hub
        hub.finished.set()
        hub.shutdown()


@pytest.fixture
def llama() -> dict[str, Any]:
    return llama_files()


async def use(name: str) -> None:
    async with open_model(ModelSpec(name, threads=1)) as model:
        assert (await model.score([ChatMessage("user", "hi")], ["a"])).value["a"] < 0


async def test_a_gguf_is_downloaded_once(hub: Hub, tiny: str, capfd: pytest.CaptureFixture[str]) -> None:
    hub.files = {"m-Q8_0.gguf": await anyio.Path(tiny).read_bytes(), "m-F16.gguf": b"other"}
    await use("owner/repo:q8_0")
    hub.requests.clear()
    await use("owner/repo:q8_0")
    assert hub.requests == []
    assert capfd.readouterr().out == ""


async def test_two_processes_convert_a_model_once(
    hub: Hub, llama: dict[str, Any], capfd: pytest.CaptureFixture[str]
) -> None:
    hub.files = as_bytes(llama)
    async with anyio.create_task_group() as group:
        group.start_soon(use, "owner/repo")
        group.start_soon(use, "owner/repo")
    out, err = capfd.readouterr()
    assert (out, err.count("Converting owner/repo")) == ("", 1)
    assert hub.requests.count("GET /api/models/owner/repo") == 1


async def test_hugging_face_s_own_cache_serves_offline(
    hub: Hub, llama: dict[str, Any], monkeypatch: pytest.MonkeyPatch
) -> None:
    hub.files = as_bytes(llama)
    await use("owner/repo")
    cache_entry("owner/repo").unlink()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    await use("owner/repo")
    with pytest.raises(ModelError, match="cannot get owner/other: it is not cached"):
        await use("owner/other")


async def test_a_plan_reads_only_the_header_of_a_gguf(hub: Hub, tmp_path: Path) -> None:
    whole = write_random(Shape("llama", inner=8192), tmp_path / "m.gguf")
    hub.files = {"m-Q4_K_M.gguf": whole.read_bytes()}
    remote, local = [await plan_for(name) for name in ("owner/repo", str(whole))]
    assert replace(remote, models=[replace(remote.models[0], model=str(whole))]) == local
    kept = sum(file.stat().st_size for file in cache_entry("owner/repo").parent.rglob("*"))
    assert kept < whole.stat().st_size / 100


async def test_a_plan_for_safetensors_is_that_of_their_conversion(hub: Hub, llama: dict[str, Any]) -> None:
    hub.files = as_bytes(llama)
    before = await plan_for("owner/repo")
    assert not any("safetensors" in request for request in hub.requests)
    await use("owner/repo")
    assert await plan_for("owner/repo") == before


async def plan_for(name: str) -> MemoryPlan:
    return await in_child(plan, ModelSpec(name), None, 2**24, with_table=False)


async def test_an_unknown_name_is_an_error(hub: Hub) -> None:
    with pytest.raises(ModelError, match="cannot get owner/typo: Hugging Face has no such model"):
        await use("owner/typo")


async def test_another_architecture_is_refused_before_its_weights_arrive(
    hub: Hub, llama: dict[str, Any]
) -> None:
    llama["config.json"]["architectures"] = ["Qwen2ForCausalLM"]
    hub.files = as_bytes(llama)
    with pytest.raises(ModelError, match="Qwen2ForCausalLM"):
        await use("owner/repo")
    assert not any("safetensors" in request for request in hub.requests)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_ends_a_stalled_download(hub: Hub, backend: str) -> None:
    hub.files = {"stall.gguf": b"never sent"}

    async def main() -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(use, "owner/repo")
            assert await anyio.to_thread.run_sync(hub.stalled.wait, 60)
            group.cancel_scope.cancel()

    anyio.run(main, backend=backend)
    (lock,) = cache_entry("owner/repo").parent.iterdir()
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # This raises while the child lives.

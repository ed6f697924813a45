"""One loaded model file: a single copy of its weights, and the fewest KV caches that serve its specs.

Every method must be called on llama.cpp's thread.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from colony.llm.errors import ModelBroken, ModelError
from colony.llm.llama.chat import ChatPlanner
from colony.llm.llama.chat_engine import ChatEngine
from colony.llm.llama.context import LlamaContext
from colony.llm.llama.context_params import is_embedder
from colony.llm.llama.embedder import Embedder
from colony.llm.llama.engine_interface import EngineCall, InferenceEngine
from colony.llm.llama.lane_store import open_lane_store
from colony.llm.llama.thread import StopFlag
from colony.llm.llama.weights import Weights, open_weights
from colony.llm.spec import Footprint, ModelSpec, Placement, covers, specs_with_own_cache


@dataclass(eq=False)
class _OpenCache:
    spec: ModelSpec
    engine: InferenceEngine
    resources: ExitStack


class LoadedModel:
    """A user is one `open_model`. Setting `stop` interrupts the load, or the step that is running."""

    def __init__(self, name: str, path: Path, placement: Placement, stop: StopFlag) -> None:
        self._stop = stop
        self._users: dict[int, ModelSpec] = {}
        self._broken: dict[int, str] = {}
        self._caches: list[_OpenCache] = []
        # Any change to the file changes its ctime, and hashing it would take as long as loading it.
        status = path.stat()
        self._identity = path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        with ExitStack() as resources:
            self._weights: Weights = resources.enter_context(open_weights(path, placement, stop))
            self._chat = None if is_embedder(self._weights.model) else ChatPlanner(name, self._weights.model)
            self._resources = resources.pop_all()

    @property
    def busy(self) -> bool:
        return any(cache.engine.calls for cache in self._caches)

    def open(self, user: int, spec: ModelSpec) -> Footprint:
        """Create a cache for `spec` if none covers it. It replaces those it covers, and takes their calls."""
        return self._engine_of(user, spec).footprint

    def leave(self, user: int) -> None:
        if self._users.pop(user, None):
            self._end_calls(lambda call: call.user == user, "was closed before it answered")
            self._submit_all(self._drop_unneeded_caches())
        self._broken.pop(user, None)

    def submit(self, call: EngineCall) -> None:
        try:
            self._engine_of(call.user, call.spec).add(call)
        except Exception as error:
            call.end(error)

    def step(self) -> None:
        self._end_calls(lambda call: call.future.cancelled(), "was cancelled")
        for cache in list(self._caches):
            try:
                if cache.engine.calls:
                    cache.engine.step()
            except Exception as error:
                self._fail_cache(cache, f"stopped after an internal error ({error!r}); open it again")

    def close(self) -> None:
        with self._resources:
            self._end_calls(lambda _: True, "was closed before it answered")
            self._users.clear()
            self._drop_unneeded_caches()

    def _engine_of(self, user: int, spec: ModelSpec) -> InferenceEngine:
        if user in self._broken:
            raise ModelBroken(f"{spec.name} {self._broken[user]}")
        if user in self._users:
            return self._cache_for(spec).engine
        self._users[user] = spec
        # Free the old cache before creating the new one: the budget counts only the larger.
        displaced = self._drop_unneeded_caches()
        try:
            return self._cache_for(spec).engine
        except BaseException:
            del self._users[user]
            raise
        finally:
            self._submit_all(displaced)

    def _cache_for(self, spec: ModelSpec) -> _OpenCache:
        for cache in self._caches:
            if covers(cache.spec, spec):
                return cache
        owner = next(owner for owner in specs_with_own_cache(self._users.values()) if covers(owner, spec))
        with ExitStack() as resources:
            engine = self._new_engine(owner, resources)
            self._caches.append(cache := _OpenCache(owner, engine, resources.pop_all()))
        return cache

    def _new_engine(self, spec: ModelSpec, resources: ExitStack) -> InferenceEngine:
        if self._chat is None:
            return Embedder(self._weights, spec, self._stop, resources)
        context = LlamaContext(self._weights, spec, self._stop, resources)
        store = open_lane_store(repr((self._identity, context.layout)), spec.tokens_per_lane)
        return ChatEngine(spec, context, resources.enter_context(store), self._chat, self._stop)

    def _drop_unneeded_caches(self) -> list[EngineCall]:
        """Return the calls that were under way in them."""
        owners, displaced = specs_with_own_cache(self._users.values()), []
        for cache in list(self._caches):
            if not _is_needed(cache.spec, owners):
                self._caches.remove(cache)
                with cache.resources:
                    displaced += (calls := list(cache.engine.calls))
                    for call in calls:
                        cache.engine.remove(call)
                    cache.engine.save_lanes()
        return displaced

    def _submit_all(self, calls: list[EngineCall]) -> None:
        for call in calls:
            self.submit(call)

    def _end_calls(self, which: Callable[[EngineCall], bool], reason: str) -> None:
        for cache in self._caches:
            for call in list(filter(which, cache.engine.calls)):
                cache.engine.remove(call)
                call.end(ModelError(f"{call.spec.name} {reason}"))

    def _fail_cache(self, cache: _OpenCache, reason: str) -> None:
        # Nothing awaits a step, so fail the calls here or their callers would wait forever.
        self._caches.remove(cache)
        with cache.resources:
            for call in list(cache.engine.calls):
                self._broken[call.user] = reason
                call.end(ModelBroken(f"{call.spec.name} {reason}"))


def _is_needed(cache: ModelSpec, owners: list[ModelSpec]) -> bool:
    served = [owner for owner in owners if covers(cache, owner)]
    # After its own spec is closed, keep a cache only if its replacements would be larger in total.
    replacements = sum(owner.lanes * owner.tokens_per_lane for owner in served)
    return any(covers(owner, cache) for owner in served) or replacements > cache.lanes * cache.tokens_per_lane

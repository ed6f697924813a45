"""`ModelSpec` (a model's settings), `Placement` (where its weights go) and `Footprint` (its memory)."""

import re
from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from colony.llm.errors import InvalidValue, check_choice, check_range

KvType = Literal["f16", "q8_0", "q4_0"]

MAX_LANES = 256  # llama.cpp's limit.
MIN_TOKENS_PER_LANE = 16
MAX_TOKENS = 2**22  # In all lanes together.
MAX_THREADS = 256
MAX_CHECKPOINTS = 16
MAX_LAYERS = 1024
MAX_IDLE_SECONDS = 365 * 24 * 3600

_ENDPOINT = re.compile(r"https?://[^\s/?#@]+(/[^\s?#]*)?")


class ModelSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """Which model to run, and how much KV cache to give it."""

    name: str
    """A GGUF file or a Hugging Face name. With `endpoint`, the name that the server knows it by."""
    lanes: int = 4
    """How many calls are decoded together, and how many conversations stay warm."""
    tokens_per_lane: int = 2048
    """The limit on the tokens of a prompt and its reply together."""
    threads: int | None = None
    """CPU threads for decoding. The default suits a machine that has little else to do."""
    reserved_lanes: int = 0
    """How many of the lanes background calls can neither occupy nor evict."""
    kv_type: KvType = "f16"
    isolate: bool | None = None
    """Run in a child process, so that a fault in llama.cpp fails only the calls under way.

    The default is to do so on a GPU, where running out of memory aborts the process.
    """
    endpoint: str | None = None
    """The base URL of an OpenAI-compatible server, such as `http://localhost:8080/v1`."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the endpoint's key."""
    idle_seconds: int | None = 900
    """How long a colony keeps the model loaded after its last call. None keeps it forever."""
    gpu_layers: int | None = None
    """How many layers go on the GPU, with the output counted as one. The default is as many as fit."""
    experts_in_ram: int | None = None
    """How many layers keep their experts in RAM. The default is as few as will let the rest fit the GPU."""
    checkpoints: int = 3
    """How many earlier positions each lane of a hybrid or sliding-window model can go back to."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InvalidValue(f"a model's name must be a str, not {type(self.name).__name__}")
        check_range("lanes", self.lanes, 1, MAX_LANES)
        check_range("tokens_per_lane", self.tokens_per_lane, MIN_TOKENS_PER_LANE, MAX_TOKENS // self.lanes)
        if self.threads is not None:
            check_range("threads", self.threads, 1, MAX_THREADS)
        check_range("reserved_lanes", self.reserved_lanes, 0, self.lanes - 1)
        check_choice("kv_type", self.kv_type, get_args(KvType))
        if self.idle_seconds is not None:
            check_range("idle_seconds", self.idle_seconds, 1, MAX_IDLE_SECONDS)
        for name in "gpu_layers", "experts_in_ram":
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 0, MAX_LAYERS)
        check_range("checkpoints", self.checkpoints, 0, MAX_CHECKPOINTS)
        if self.endpoint is None:
            if self.api_key_env is not None:
                raise InvalidValue("api_key_env is set, but there is no endpoint to send the key to")
        # Neither error repeats the value, which may hold a secret.
        elif not isinstance(self.endpoint, str) or not _ENDPOINT.fullmatch(self.endpoint):
            raise InvalidValue(
                "endpoint must be a URL like http://localhost:8080/v1, with no password or query"
            )
        elif self.api_key_env is not None and not str(self.api_key_env).isidentifier():
            raise InvalidValue("api_key_env must be the name of an environment variable, not the key itself")
        elif self.isolate:
            raise InvalidValue("an endpoint is a process of its own already; leave isolate out")


def covers(larger: ModelSpec, smaller: ModelSpec) -> bool:
    """Say whether the calls of `smaller` can run in the lanes of `larger`, given that they share weights."""
    return (
        (larger.kv_type, larger.threads) == (smaller.kv_type, smaller.threads)
        and larger.tokens_per_lane >= smaller.tokens_per_lane
        and larger.checkpoints >= smaller.checkpoints
        and larger.reserved_lanes >= smaller.reserved_lanes
        and larger.lanes - larger.reserved_lanes >= smaller.lanes - smaller.reserved_lanes
    )


def specs_with_own_cache(specs: Iterable[ModelSpec]) -> list[ModelSpec]:
    """Of specs that share weights, return those that get a KV cache. The others use the lanes of these."""
    owners: list[ModelSpec] = []
    for spec in specs:
        if not any(covers(owner, spec) for owner in owners):
            owners = [*(owner for owner in owners if not covers(spec, owner)), spec]
    return owners


class Placement(Struct, frozen=True):
    """Where a model's weights go on a machine with a GPU. The default puts them all there."""

    gpu_layers: int = -1
    """As llama.cpp counts them: from the last, with the output as one more. -1 is all."""
    experts_in_ram: int = 0
    """The experts of this many layers, counted from the first, stay in RAM."""
    mapped: bool = False
    """Use mmap for the weights in RAM, and do not copy them. Truncating the file then kills the process."""

    @property
    def offloads(self) -> bool:
        return self.gpu_layers >= 0 or self.experts_in_ram > 0

    def first_on_gpu(self, layers: int) -> int:
        """Return the index of the first layer on the GPU. Layer number `layers` is the output."""
        return 0 if self.gpu_layers < 0 else max(0, layers + 1 - self.gpu_layers)


class Footprint(Struct, frozen=True):
    """The memory that llama.cpp says it allocated: on the GPU if it uses one, or else on the host."""

    slots: int
    tokens_per_slot: int
    kv_bytes: int
    weights_bytes: int
    compute_bytes: int
    checkpoint_bytes: int = 0
    """The most that the checkpoints of all lanes take. They are always in RAM."""
    host_bytes: int = 0
    """With a GPU, everything that is in RAM, including the checkpoints. With no GPU it is 0."""
    host_weights_bytes: int = 0
    """The part of `host_bytes` that is weights."""
    host_kv_bytes: int = 0
    """The part of `host_bytes` that is the cache of the layers which the CPU runs."""

    @property
    def kv_bytes_per_slot(self) -> int:
        return (self.kv_bytes + self.host_kv_bytes) // self.slots

    @property
    def total_bytes(self) -> int:
        """What the model takes of the GPU's memory if it uses one, or else of RAM."""
        checkpoints = 0 if self.host_bytes else self.checkpoint_bytes
        return self.weights_bytes + self.kv_bytes + self.compute_bytes + checkpoints

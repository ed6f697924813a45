"""How much memory is in use, as the system sees it. Call a gauge in the process that has the model open."""

from collections.abc import Callable
from functools import partial

import psutil

from benchmarks.llm.harness import Bench, NotRun
from benchmarks.llm.rpc import allocated
from colony.llm import Footprint

Gauge = Callable[[], int]


def device_gauge(bench: Bench) -> Gauge:
    if bench.rpc:
        return partial(allocated, bench.rpc.log)
    if not bench.on_gpu:
        return resident
    import pynvml  # type: ignore[import-untyped]

    try:
        _gpu_bytes_used()
    except pynvml.NVMLError as error:
        raise NotRun(f"only the memory of an NVIDIA card can be read: {error}") from error
    return _gpu_bytes_used


def _gpu_bytes_used() -> int:
    """Ask NVML, which unlike CUDA takes none of the memory that it reports."""
    import pynvml

    pynvml.nvmlInit()
    cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return sum(info.total - info.free for info in map(pynvml.nvmlDeviceGetMemoryInfo, cards))


def resident(gpu_footprint: Footprint | None = None) -> int:
    """Return the resident bytes of this process and its children.

    With a GPU, pages that the system may drop at no cost are left out: those of CUDA's libraries, and of
    the GPU's tensors, which lie between the others in a mapped file.
    """
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    if gpu_footprint is None:
        return sum(process.memory_info().rss for process in processes)
    regions = [region for process in processes for region in process.memory_maps()]
    mapped = sum(region.rss for region in regions if region.path.endswith(".gguf"))
    others = sum(region.rss for region in regions if ".so" not in region.path) - mapped
    return int(others + min(mapped, gpu_footprint.host_weights_bytes))

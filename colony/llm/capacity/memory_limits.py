"""The limits on GPU memory and RAM for all models together, measured or set by the user."""

from msgspec import Struct

from colony.llm.capacity.device import Device, detect_device, detect_host
from colony.llm.sizes import DeviceHostBytes, size_from_environment
from colony.words import show_size

MODEL_BUDGET, RAM_BUDGET = "COLONY_MODEL_BUDGET", "COLONY_RAM_BUDGET"

_NOTHING = DeviceHostBytes(0, 0)


class MemoryLimit(Struct, frozen=True):
    memory_bytes: int
    reserve_bytes: int
    description: str
    """Where the figure comes from, as a clause for a message."""
    measured: bool

    @property
    def size(self) -> int:
        return max(0, self.memory_bytes - self.reserve_bytes)


class AvailableMemory(Struct, frozen=True):
    name: str
    is_gpu: bool
    device: MemoryLimit
    """The limit on GPU memory if there is a GPU, or else on RAM."""
    ram: MemoryLimit | None
    """The limit on RAM when there is a GPU. With None, RAM is not checked and nothing is offloaded."""


def detect_available_memory(held: DeviceHostBytes = _NOTHING, ram: int | None = None) -> AvailableMemory:
    """`held` is what this process's loaded models use. It counts as available, though it is not free."""
    device, model_budget = detect_device(), _from_environment(MODEL_BUDGET)
    ram_budget = _from_environment(RAM_BUDGET) if ram is None else _explicit_limit("--ram", ram)
    if device.is_gpu:
        on_gpu = model_budget or _measured_limit(device.name, device, held.device)
        return AvailableMemory(
            device.name, True, on_gpu, ram_budget or _measured_limit("RAM", detect_host(), held.host)
        )
    stated = min(filter(None, (model_budget, ram_budget)), key=lambda limit: limit.size, default=None)
    return AvailableMemory(
        device.name, False, stated or _measured_limit(device.name, device, held.device), None
    )


def memory_to_plan_for(card: Device | None, budget: int | None, ram: int | None) -> AvailableMemory:
    """Describe an empty `card`, or `budget` bytes, or else this machine."""
    ram_limit = None if ram is None else _explicit_limit("--ram", ram)
    if card:
        description = f"{card.name} has {show_size(card.total_bytes)}"
        return AvailableMemory(
            card.name, True, MemoryLimit(card.total_bytes, card.reserve_bytes, description, False), ram_limit
        )
    if budget is None:
        return detect_available_memory(ram=ram)
    device = detect_device()
    name = "a GPU" if ram_limit and not device.is_gpu else device.name
    return AvailableMemory(
        name, device.is_gpu or ram_limit is not None, _explicit_limit("--budget", budget), ram_limit
    )


def _from_environment(variable: str) -> MemoryLimit | None:
    size = size_from_environment(variable)
    return None if size is None else _explicit_limit(variable, size)


def _explicit_limit(by: str, size: int) -> MemoryLimit:
    return MemoryLimit(size, 0, f"{by} is {show_size(size)}", False)


def _measured_limit(name: str, device: Device, held: int) -> MemoryLimit:
    free, reserve = device.free_bytes + held, device.reserve_bytes
    description = (
        f"{name} has {show_size(max(0, free - reserve))} for models, after a reserve of {show_size(reserve)} "
        f"and {show_size(max(0, device.total_bytes - free))} that is in use"
    )
    return MemoryLimit(free, reserve, description, True)

"""The limits on GPU memory and RAM for all models together, measured or set by the user."""

from msgspec import Struct

from colony.llm.capacity.device import Device, device_at_hand, host_at_hand
from colony.llm.sizes import Sides, show_size, size_from_environment

MODEL_BUDGET, RAM_BUDGET = "COLONY_MODEL_BUDGET", "COLONY_RAM_BUDGET"


class Limit(Struct, frozen=True):
    memory_bytes: int
    reserve_bytes: int
    description: str
    """Where the figure comes from, as a clause for a message."""
    measured: bool

    @property
    def size(self) -> int:
        return max(0, self.memory_bytes - self.reserve_bytes)


class Room(Struct, frozen=True):
    name: str
    is_gpu: bool
    device: Limit
    """The limit on GPU memory if there is a GPU, or else on RAM."""
    ram: Limit | None
    """The limit on RAM when there is a GPU. With None, RAM is not checked and nothing is offloaded."""


def room_at_hand(held: Sides = Sides(0, 0), ram: int | None = None) -> Room:  # noqa: B008
    """`held` is what this process's loaded models use. It counts as available, though it is not free."""
    device, model_budget = device_at_hand(), _from_environment(MODEL_BUDGET)
    ram_budget = _from_environment(RAM_BUDGET) if ram is None else _explicit_limit("--ram", ram)
    if device.is_gpu:
        on_gpu = model_budget or _measured_limit(device.name, device, held.device)
        return Room(
            device.name, True, on_gpu, ram_budget or _measured_limit("RAM", host_at_hand(), held.host)
        )
    stated = min(filter(None, (model_budget, ram_budget)), key=lambda limit: limit.size, default=None)
    return Room(device.name, False, stated or _measured_limit(device.name, device, held.device), None)


def room_to_plan_for(card: Device | None, budget: int | None, ram: int | None) -> Room:
    """Describe an empty `card`, or `budget` bytes, or else this machine."""
    ram_limit = None if ram is None else _explicit_limit("--ram", ram)
    if card:
        description = f"{card.name} has {show_size(card.total_bytes)}"
        return Room(
            card.name, True, Limit(card.total_bytes, card.reserve_bytes, description, False), ram_limit
        )
    if budget is None:
        return room_at_hand(ram=ram)
    device = device_at_hand()
    name = "a GPU" if ram_limit and not device.is_gpu else device.name
    return Room(name, device.is_gpu or ram_limit is not None, _explicit_limit("--budget", budget), ram_limit)


def _from_environment(variable: str) -> Limit | None:
    size = size_from_environment(variable)
    return None if size is None else _explicit_limit(variable, size)


def _explicit_limit(by: str, size: int) -> Limit:
    return Limit(size, 0, f"{by} is {show_size(size)}", False)


def _measured_limit(name: str, device: Device, held: int) -> Limit:
    free, reserve = device.free_bytes + held, device.reserve_bytes
    description = (
        f"{name} has {show_size(max(0, free - reserve))} for models, after a reserve of {show_size(reserve)} "
        f"and {show_size(max(0, device.total_bytes - free))} that is in use"
    )
    return Limit(free, reserve, description, True)

"""Plot a memory plan with matplotlib, for `colony kv`."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from colony.llm.capacity.kv_report import MemoryPlan, ModelPlan
from colony.llm.errors import InvalidValue, ModelError
from colony.llm.sizes import GIB
from colony.llm.spec import Footprint
from colony.words import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KV_COLOURS = {"f16": "#0072b2", "q8_0": "#e69f00", "q4_0": "#009e73"}
_MODEL_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#f0e442"


def check_drawable(target: Path) -> None:
    if target.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidValue(f"cannot draw into {target}; name a .png, .svg or .pdf file")
    if importlib.util.find_spec("matplotlib") is None:
        raise ModelError("a plot needs matplotlib; run `pip install matplotlib`")


def draw(plan: MemoryPlan, target: Path) -> None:
    """Draw the headroom table if the plan has one, or else each model's share of the memory."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):  # A model's name may have dollar signs.
        figure = Figure(layout="constrained")
        what = Path(plan.models[0].model).name if len(plan.models) == 1 else f"{len(plan.models)} models"
        figure.suptitle(f"{what} on {plan.device} ({plan.basis['headroom_bytes']})")
        (_draw_table if plan.table else _draw_shares)(plan, figure)
        try:
            figure.savefig(target)
        except OSError as error:
            raise ModelError(f"cannot write the plot: {error}") from error


def _draw_table(plan: MemoryPlan, figure: Figure) -> None:
    lengths = sorted({row.tokens_per_slot for row in plan.table})
    # With offloading the GPU is always full, so plot how much is in RAM instead.
    offloads = any(row.offloaded for row in plan.table)
    always = all(row.offloaded == list(row.headroom_bytes) for row in plan.table)
    kinds = ["Headroom"] * (not always) + ["In RAM"] * offloads
    figure.set_size_inches(max(8, 3.2 * len(lengths)), 1 + 3 * len(kinds))
    grid = figure.subplots(len(kinds), len(lengths), sharex=True, sharey="row", squeeze=False)
    for kind, panels in zip(kinds, grid, strict=True):
        panels[0].set_ylabel(f"{kind}, GiB")
        for length, axes in zip(lengths, panels, strict=True):
            axes.set(title=f"{length:,} tokens a slot", xlabel="Slots")
            for row in plan.table:
                if row.tokens_per_slot == length:
                    sizes = row.headroom_bytes if kind == "Headroom" else row.host_bytes
                    label, colour = f"{row.kv_type}: at most {row.max_slots}", _KV_COLOURS[row.kv_type]
                    axes.plot(list(sizes), [x / GIB for x in sizes.values()], "o-", color=colour, label=label)
            _shade_what_does_not_fit(plan, axes, in_ram=kind == "In RAM")
            axes.legend(loc="best")


def _shade_what_does_not_fit(plan: MemoryPlan, axes: Axes, *, in_ram: bool) -> None:
    if in_ram:
        high = 1.15 * max(size for row in plan.table for size in row.host_bytes.values()) / GIB
        axes.set_ylim(0, high)
        if plan.ram_bytes is not None and plan.ram_bytes / GIB < high:
            axes.axhspan(plan.ram_bytes / GIB, high, color="0.9")
    else:
        room = (plan.memory_bytes - plan.reserve_bytes) / GIB
        low = min(-room / 4, 2 * plan.headroom_bytes / GIB)
        axes.axhspan(low, 0, color="0.9")
        axes.set_ylim(low, max(room, 0.1))


def _draw_shares(plan: MemoryPlan, figure: Figure) -> None:
    from matplotlib.patches import Patch

    cases: dict[str, Sequence[ModelPlan | Footprint]] = {"As asked": plan.models}
    if plan.at_best_slots:
        cases["Best slots"] = plan.at_best_slots
    limits = {"GPU" if plan.is_gpu else "RAM": plan.memory_bytes - plan.reserve_bytes}
    if plan.ram_bytes is not None:
        limits["RAM"] = plan.ram_bytes
    colours = [_MODEL_COLOURS[index % len(_MODEL_COLOURS)] for index in range(len(plan.models))]
    figure.set_size_inches(10, 1.2 + 1.7 * len(limits) + 0.13 * len(colours))
    panels = figure.subplots(len(limits), squeeze=False)[:, 0]
    for beside_gpu, (axes, (memory, limit)) in enumerate(zip(panels, limits.items(), strict=True)):
        for case, sizes in cases.items():
            parts = [] if beside_gpu else [(plan.driver_bytes, "0.5", 1.0)]
            for size, colour in zip(sizes, colours, strict=True):
                rest = size.kv_bytes + size.compute_bytes + size.checkpoint_bytes * (not plan.is_gpu)
                on_device = [(size.weights_bytes, colour, 1.0), (rest, colour, 0.45)]
                parts += [(size.host_bytes, colour, 1.0)] if beside_gpu else on_device
            start = 0.0
            for part, colour, alpha in parts:
                axes.barh(case, part / GIB, left=start, color=colour, alpha=alpha, edgecolor="white")
                start += part / GIB
        axes.axvline(limit / GIB, color="black", linestyle="--")
        axes.set_xlim(0, 1.03 * max(axes.dataLim.x1, limit / GIB))
        axes.set_xlabel(
            f"{memory}, GiB. The line is the budget" + ", and pale is KV and compute" * (not beside_gpu)
        )
        axes.invert_yaxis()
    keys = [Patch(color=colour, label=_label(x)) for x, colour in zip(plan.models, colours, strict=True)]
    keys += [Patch(color="0.5", label="The driver, for each process")] * bool(plan.driver_bytes)
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)


def _label(model: ModelPlan) -> str:
    best = f", best {model.best_slots}" if model.best_slots else ""
    return f"{Path(model.model).name}: {counted(model.slots, 'slot')} of {model.tokens_per_slot:,}{best}"

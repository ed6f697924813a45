"""Print the memory plan of `colony kv` as text."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from colony.llm.capacity.kv_report import MemoryPlan, ModelPlan
from colony.llm.sizes import GIB, MIB
from colony.terminal import printable, say
from colony.words import counted, show_size

_OPTIONS = {
    "lanes": "--slots",
    "tokens_per_lane": "--tokens-per-slot",
    "kv_type": "--kv-type",
    "checkpoints": "--checkpoints",
    "gpu_layers": "--gpu-layers",
    "experts_in_ram": "--experts-in-ram",
}


def as_options(text: str) -> str:
    """Replace the `ModelSpec` field name that starts `text` with this command's option for it."""
    return re.sub(r"^(\w+)(?: =)?", lambda field: _OPTIONS.get(field[1], field[0]), text)


def say_plan(plan: MemoryPlan, *, in_document: bool) -> None:
    first, single = plan.models[0], len(plan.models) == 1
    if single:
        asked = f"{counted(first.slots, 'slot')} of {first.tokens_per_slot:,} tokens, {first.kv_type}"
        say(f"{first.model}: {asked}, on {plan.device}")
    else:
        say(f"{len(plan.models)} models on {plan.device}")
        _show_models(plan)
    _show_totals(plan, first if single else None)
    say()
    for line in _verdict(plan, as_fields=in_document or not single):
        say(line)
    if plan.table:
        _show_table(plan)


def _show_models(plan: MemoryPlan) -> None:
    sizes = {"Weights": "weights_bytes", "KV cache": "kv_bytes", "Compute": "compute_bytes"}
    if plan.is_gpu:
        sizes["In RAM"] = "host_bytes"
    elif plan.checkpoint_bytes:
        sizes["Checkpoints"] = "checkpoint_bytes"
    rows = [["Model", "Slots", "Tokens", "KV", *sizes, "Most", "Best", "Where" * plan.is_gpu]]
    for model in plan.models:
        rows.append(
            [
                Path(model.model).name,
                str(model.slots),
                f"{model.tokens_per_slot:,}",
                model.kv_type,
                *(show_size(size) if (size := getattr(model, key)) else "-" for key in sizes.values()),
                str(model.max_slots),
                str(model.best_slots or "-"),
                model.placement * plan.is_gpu,
            ]
        )
    say()
    _say_columns(rows, left={0, len(rows[0]) - 1})


def _show_totals(plan: MemoryPlan, single: ModelPlan | None) -> None:
    def row(label: str, figure: str, note: str = "") -> list[str]:
        return [label, show_size(getattr(plan, figure)), plan.basis.get(figure, "planned"), note]

    rows = [
        row(
            "Memory",
            "memory_bytes",
            f"less a reserve of {show_size(plan.reserve_bytes)}" * bool(plan.reserve_bytes),
        ),
        row("Weights", "weights_bytes"),
        row("KV cache", "kv_bytes", f"{show_size(single.kv_bytes_per_slot)} a slot" if single else ""),
        row("Compute", "compute_bytes"),
    ]
    if plan.driver_bytes:
        rows.append(row("Driver", "driver_bytes", "for each process after the first"))
    if plan.checkpoint_bytes and not plan.is_gpu:
        rows.append(row("Checkpoints", "checkpoint_bytes", "at most"))
    short_of_ram = plan.ram_bytes is not None and plan.host_bytes > plan.ram_bytes
    notes = ["of RAM"] * short_of_ram + ([f"at most {counted(single.max_slots, 'slot')}"] if single else [])
    rows.append(row("Headroom", "headroom_bytes", "; ".join(notes)))
    if plan.is_gpu:
        notes = [] if plan.ram_bytes is None else [f"of {show_size(plan.ram_bytes)}"]
        notes += [f"checkpoints take {show_size(plan.checkpoint_bytes)}"] * bool(plan.checkpoint_bytes)
        rows.append(row("In RAM", "host_bytes", "; ".join(notes)))
    say()
    _say_columns(rows, left={0, 2, 3})


def _verdict(plan: MemoryPlan, *, as_fields: bool) -> list[str]:
    first, single = plan.models[0], len(plan.models) == 1
    it, s = ("It", "s") if single else ("They", "")
    if plan.fits:
        lines = [f"{it} fit{s}" + f", with {first.placement}" * (single and plan.is_gpu) + "."]
    else:
        lines = [f"It will not load: {fault}." for fault in plan.faults]
        if plan.headroom_bytes < 0:
            lines.append("It does not fit." if single else "They do not fit.")
        fixes = [fix if as_fields else as_options(fix) for fix in first.would_fit] if single else []
        if plan.ram_needed_bytes is not None:
            fixes.append(f"--ram {math.ceil(plan.ram_needed_bytes / GIB)}GiB")
        if fixes:
            lines[-1] += f" {it} would with {' or '.join(fixes)}."
        if not single and (fixable := [model for model in plan.models if model.would_fit]):
            lines.append("Any one of these changes is enough:")
            lines += [f"  {_model_label(model)}: {' or '.join(model.would_fit)}" for model in fixable]
    if first.best_slots and not single:
        best = ", ".join(str(model.best_slots) for model in plan.models)
        lines.append(f"With {best} slots they fit best. Most is for one model, with the others as they are.")
    elif first.best_slots and first.best_slots != first.max_slots and plan.table:
        lines.append(f"The best number of slots is {first.best_slots}: more would move weights to RAM.")
    return lines


def _model_label(model: ModelPlan) -> str:
    return f"{Path(model.model).name} with {counted(model.slots, 'slot')} of {model.tokens_per_slot:,}"


def _show_table(plan: MemoryPlan) -> None:
    unit, size, places = ("GiB", GIB, 1) if plan.memory_bytes >= 4 * GIB else ("MiB", MIB, 0)
    rows = [["KV", "Tokens", "KV a slot", *map(str, plan.table[0].headroom_bytes), "Most"]]
    for row in plan.table:
        cells = [
            f"({row.host_bytes[n] / size:,.{places}f})"
            if n in row.offloaded and left >= 0
            else f"{left / size:,.{places}f}"
            for n, left in row.headroom_bytes.items()
        ]
        each = show_size(row.kv_bytes_per_slot)
        rows.append([row.kv_type, f"{row.tokens_per_slot:,}", each, *cells, str(row.max_slots)])
    say()
    say(f"Headroom in {unit} by the number of slots ({plan.basis['headroom_bytes']}):")
    _say_columns(rows, left={0})
    if any(cell.startswith("(") for cells in rows for cell in cells):
        say("A figure in brackets means that the GPU is full, and this much is in RAM.")


def _say_columns(rows: Sequence[Sequence[str]], *, left: set[int]) -> None:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(widths[n]) if n in left else cell.rjust(widths[n]) for n, cell in enumerate(row))
        say(f" {'  '.join(cells)}".rstrip())

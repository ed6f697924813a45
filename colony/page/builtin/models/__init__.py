"""The models' page, at `/?models=all`, and their panel. Neither downloads, loads or measures a model."""

import time
from collections import Counter
from typing import Literal

from msgspec import Struct

from colony.admin import Admin
from colony.llm.capacity.budget import known_plan
from colony.llm.capacity.measured_usage import MemoryReader
from colony.llm.metrics import counts_by_name
from colony.page.builtin.models.entries import model_entry, summary
from colony.page.builtin.models.memory import memory_section
from colony.page.builtin.models.model_list import list_models
from colony.page.extension import Extension, Panel, View
from colony.page.record import Record
from colony.page.values import Entry, Link, Listing, Page, Section

_MAX_IN_PANEL, _MAX_ON_PAGE = 8, 100
_ADDRESS = {"models": "all"}


class ModelsQuery(Struct, frozen=True):
    models: Literal["all"]


def extension_for(admin: Admin) -> Extension:
    reader = MemoryReader()

    async def read_panel(record: Record) -> Listing:
        models, counts = list_models(admin, known_plan(), record.health), counts_by_name()
        entries = [
            Entry(str(number), x.badge, x.title, summary(x, counts.get(x.spec.name)), link=_ADDRESS)
            for number, x in enumerate(models[:_MAX_IN_PANEL])
        ]
        return Listing(entries, _left_out(len(entries), len(models)), Link("Memory and lanes", _ADDRESS))

    async def read_page(record: Record, _: ModelsQuery) -> Page:
        use, plan, counts = await reader.read(), known_plan(), counts_by_name()
        models = list_models(admin, plan, record.health)
        names = Counter(x.spec.name for x in models)
        entries = [
            model_entry(str(number), x, counts.get(x.spec.name), admin.graph, names[x.spec.name])
            for number, x in enumerate(models[:_MAX_ON_PAGE])
        ]
        listing = Listing(entries, _left_out(len(entries), len(models)))
        each = Section("Each model", [listing], "No cell names a model, and none is loaded.")
        return Page("Models", [memory_section(plan, models, use, time.time()), each])

    panel = Panel("Models", None, read_panel, "", in_status=False)
    return Extension(panels=[panel], views=[View("models", ModelsQuery, read_page)])


def _left_out(shown: int, total: int) -> str:
    return f"These are {shown:,} of {total:,}." if shown < total else ""

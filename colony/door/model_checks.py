"""Listing the models that cells use, and turning a model's load error into a fault."""

from collections.abc import Iterable

from colony.cell import Cell
from colony.door.error_codes import Code, fault
from colony.llm.errors import ModelError, OverBudget
from colony.llm.spec import ModelSpec
from colony.receipts import Fault


def specs_of(cells: Iterable[Cell]) -> list[ModelSpec]:
    return list(dict.fromkeys(spec for cell in cells for spec in cell.models()))


def model_faults(refusal: ModelError | None) -> tuple[Fault, ...]:
    code = Code.KV_BUDGET_EXCEEDED if isinstance(refusal, OverBudget) else Code.INVALID_PARAMS
    return (fault(code, "", str(refusal)),) if refusal else ()

"""The prompt and the answer schema for a model that chooses the next step. No I/O."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from cells.argus.charter_schema import Value
from cells.argus.messages import Case, ParamChange
from cells.argus.receipts.chain import ArgusReceipt
from cells.argus.receipts.formatting import metric_label
from cells.text import figure, literal
from colony.llm import ChatMessage

RECEIPTS_SHOWN = 5
MAX_WHY = 120

_ROLE = """You tune one cell of a running system. You are shown a goal, its numbers, earlier receipts and \
the steps allowed. Answer in JSON with one of three actions.
change: try one allowed step. revert_to is the param's present value, to go back to if the step does not help.
no_action: no step is likely to help.
propose: the system needs new cells or edges; describe them for a person."""

_EXAMPLES = (
    (
        """Goal: lower prompt_tokens of /search
Now: 910 over 240 samples
Receipts: none
Steps:
passages is 8, and may become 4, 6, 10, 12""",
        {"action": "change", "param": "passages", "value": 4, "revert_to": 8},
        "Fewer passages make a shorter prompt.",
    ),
    (
        """Goal: higher score.solved of /solver
Now: 0.61 over 95 samples
Receipts:
kept: attempts 2 to 3 (improved)
Steps:
attempts is 3, and may become 4""",
        {"action": "change", "param": "attempts", "value": 4, "revert_to": 3},
        "More attempts helped before.",
    ),
    (
        """Goal: lower latency_mean of /index
Now: 2.4 over 510 samples
Gate: score.found >= 0.9
Receipts:
kept: depth 40 to 20 (improved)
Steps:
depth is 20, and may become 10, 15""",
        {"action": "change", "param": "depth", "value": 10, "revert_to": 20},
        "Less depth is less work, and the gate guards the quality.",
    ),
)


class JudgeAnswer(BaseModel):
    """The judge's answer. It may lack a revert plan or break the rules: the mutator refuses that."""

    model_config = ConfigDict(allow_inf_nan=False)

    action: Literal["change", "no_action", "propose"]
    cell: str | None = Field(default=None, max_length=1024)
    param: str = Field(default="", max_length=128)
    value: Value | None = None
    revert_to: Value | None = None
    why: str = Field(default="", max_length=2000)


def answer_type_for(steps: Sequence[ParamChange]) -> type[JudgeAnswer]:
    """Return an answer type whose schema, and so the model's grammar, allows only these steps."""
    why = {"type": "string", "maxLength": MAX_WHY}
    forms: list[dict[str, Any]] = [
        {
            "action": {"const": "change"},
            "param": {"const": param},
            "value": {"enum": [step.new for step in param_steps]},
            "revert_to": {"const": param_steps[0].old},
            "why": why,
        }
        for param, param_steps in _by_param(steps).items()
    ]
    forms += [{"action": {"const": action}, "why": why} for action in ("no_action", "propose")]
    closed = {"type": "object", "additionalProperties": False}
    schema = {"anyOf": [{**closed, "properties": form, "required": list(form)} for form in forms]}

    class Answer(JudgeAnswer):
        @classmethod
        def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
            return schema

    return Answer


def _by_param(steps: Sequence[ParamChange]) -> dict[str, list[ParamChange]]:
    grouped: dict[str, list[ParamChange]] = {}
    for step in steps:
        grouped.setdefault(step.param, []).append(step)
    return grouped


def step_messages(
    case: Case, earlier: Sequence[ArgusReceipt], steps: Sequence[ParamChange]
) -> list[ChatMessage]:
    goal, reading = case.goal, case.baseline.reading
    lines = [f"Goal: {goal.direction} {metric_label(goal.metric, reading.cell)}"]
    lines += [f"Note: {json.dumps(goal.note[:300], ensure_ascii=False)}"] if goal.note else []
    lines += [f"Now: {figure(reading.value or 0)} over {reading.samples} samples"]
    lines += [f"Gate: {' and '.join(map(str, goal.gates))}"] if goal.gates else []
    lines += ["Receipts:", *map(_receipt_line, earlier[-RECEIPTS_SHOWN:])] if earlier else ["Receipts: none"]
    lines += ["Steps:"]
    for param, param_steps in _by_param(steps).items():
        values = ", ".join(literal(step.new) for step in param_steps)
        lines += [f"{param} is {literal(param_steps[0].old)}, and may become {values}"]
    messages = [ChatMessage("system", _ROLE)]
    for asked, answer, why in _EXAMPLES:
        messages += [ChatMessage("user", asked), ChatMessage("assistant", json.dumps({**answer, "why": why}))]
    return [*messages, ChatMessage("user", "\n".join(lines))]


def _receipt_line(receipt: ArgusReceipt) -> str:
    if (change := receipt.change) is None:
        return f"{receipt.outcome}: {literal(receipt.detail)}"
    effect = f", {receipt.effect.pct:+.0f}%" if receipt.effect else ""
    step = f"{change.param} {literal(change.old)} to {literal(change.new)}"
    return f"{receipt.outcome}: {step} ({receipt.reason}{effect})"

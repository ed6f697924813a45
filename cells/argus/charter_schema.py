"""The schema of a charter (goals, rules and budget), and its validation. No I/O."""

import re
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from cells.argus.metrics import METRICS, SCORE, metric_named
from cells.argus.quality_gates import GateCondition, parse_gates, resolve, resolve_paths

MAX_GOALS = 64
MAX_RULES = 256
MAX_WINDOW_MINUTES = 31 * 24 * 60
DEFAULT_STEP_PCT = 50.0
WINDOWS_PER_TRIAL = 4
MAX_DRAFT_LENGTH = 8000

Value = bool | int | float | str


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("this takes a number, not true or false")
    return value


def _check_path(path: str) -> str:
    if not path.strip("/") or not path.isprintable():
        raise ValueError(
            f"{path!r:.80} is not a cell's path; write one such as 'worker', or leave the key out"
        )
    return path


def _split_metric(metric: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(\S+)\s+of\s+([^\s<>=]+)", metric)
    return (found[1], _check_path(found[2])) if found else (metric, None)


def _clash(place: tuple[int | str, ...], why: str) -> PydanticCustomError:
    return PydanticCustomError("clash", "{why}", {"place": place, "why": why})


Number = Annotated[float, BeforeValidator(_no_boolean)]
Count = Annotated[int, BeforeValidator(_no_boolean)]
CellPath = Annotated[str, Field(max_length=1024), AfterValidator(_check_path)]


class _CharterModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
    )


class Goal(_CharterModel):
    """One number to improve or to watch."""

    id: str = Field(min_length=1, max_length=64)
    """The goal's name in commands and receipts."""
    metric: str = Field(examples=[*METRICS, "score.correct", "score.correct of grader"], max_length=1200)
    """What is measured. With `of`, it is another cell's metric."""
    direction: Literal["lower", "higher", "observe"]
    """Which way is better. With observe, the number is recorded and nothing changes."""
    cell: CellPath | None = None
    """The cell to measure. Without it: every cell that argus has an edge to, or for observe every cell."""
    window_minutes: Number = Field(default=60, ge=0.01, le=MAX_WINDOW_MINUTES)
    """The period that a reading covers, and the minimum length of a trial."""
    min_samples: Count = Field(default=30, ge=1, le=10**9)
    """The fewest samples that a window, and a trial, must hold."""
    min_delta_pct: Number = Field(default=5, ge=0, le=10**6)
    """The least improvement worth keeping, in percent."""
    quality_gate: str = Field(
        default="", max_length=2000, examples=["error_rate <= 1%", "score.correct >= 0.98 * baseline"]
    )
    """What must hold under a new value. Join conditions with `and`."""
    enabled: bool = Field(default=False, json_schema_extra={"type": ["boolean", "integer"]})
    """Whether argus pursues the goal."""
    note: str = Field(default="", max_length=1000)
    """For the people who read the charter, and for the judge."""

    @field_validator("id")
    @classmethod
    def _check_printable(cls, name: str) -> str:
        if not name.isprintable():
            raise ValueError(f"{name!r} has a control character; remove it")
        return name

    @field_validator("metric")
    @classmethod
    def _check_metric(cls, metric: str) -> str:
        metric_named(_split_metric(metric)[0])
        return metric

    @field_validator("min_delta_pct")
    @classmethod
    def _check_reachable(cls, percent: float, info: ValidationInfo) -> float:
        name = _split_metric(info.data.get("metric", ""))[0]
        if percent > 100 and info.data.get("direction") == "lower" and name in METRICS:
            raise ValueError(f"{name} can never fall by {percent:g}%; ask for 100 or less")
        return percent

    @field_validator("quality_gate", "note", mode="before")
    @classmethod
    def _null_is_empty(cls, text: Any) -> Any:
        return "" if text is None else text

    @field_validator("quality_gate")
    @classmethod
    def _check_gate(cls, text: str) -> str:
        parse_gates(text)
        return text

    @property
    def gates(self) -> list[GateCondition]:
        return parse_gates(self.quality_gate)

    @property
    def metric_name(self) -> str:
        return _split_metric(self.metric)[0]

    @property
    def metric_cell(self) -> str | None:
        """The cell that is measured. None means the cell that is tuned."""
        return _split_metric(self.metric)[1]

    @property
    def cells_named(self) -> list[str]:
        return [path for path in (self.cell, self.metric_cell, *(gate.cell for gate in self.gates)) if path]

    @property
    def is_for_a_score(self) -> bool:
        return self.metric.startswith(SCORE) and self.direction != "observe"

    @property
    def window(self) -> float:
        return self.window_minutes * 60


class Rule(_CharterModel):
    """A param that argus may change, and its limits."""

    param: str = Field(min_length=1, max_length=128)
    """The name of a tunable param."""
    cell: CellPath | None = None
    """The cell that the rule is for. Without it: every cell that has no rule of its own for the param."""
    min: Number | None = None
    """The lowest value."""
    max: Number | None = None
    """The highest value."""
    max_step: Number | None = Field(default=None, gt=0)
    """The largest step."""
    max_step_pct: Number | None = Field(default=None, gt=0, le=10**6)
    """The largest step, in percent of the present value. It is 50 if neither step is given."""
    choices: list[Value] = Field(default=[], max_length=16)
    """The only values allowed, in place of bounds and steps. Required for a non-numeric param."""
    draft: bool = False
    """Whether the judge may write a new text for the param, from turns that scored badly."""
    needs_approval: bool = True
    """Whether a draft waits for `colony charter approve` before it is tried on live traffic."""
    max_length: Count = Field(default=2000, ge=20, le=MAX_DRAFT_LENGTH)
    """The most characters that a draft may have."""

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"{self.param} can never move: min must be below max")
        is_bounded = {self.min, self.max, self.max_step, self.max_step_pct} != {None}
        if self.choices and is_bounded:
            raise ValueError("give choices, or bounds and steps, not both")
        if self.draft and (self.choices or is_bounded):
            raise ValueError("a draft is free text; drop draft, or drop the choices, bounds and steps")
        if self.draft and self.param == "model":
            raise ValueError("a model's name cannot be drafted; list the models as choices")
        if not self.draft and not self.needs_approval:
            raise ValueError("only drafts need approval; add draft = true, or drop needs_approval")
        return self


class Budget(_CharterModel):
    """The most that one cycle may spend."""

    judge_tokens: Count = Field(default=200, ge=64, le=4096)
    """The tokens that the judge may write."""
    judge_seconds: Number = Field(default=300, ge=1, le=1500)
    """The time that the judge may take, including loading its model."""
    trial_minutes: Number | None = Field(default=None, gt=0, le=WINDOWS_PER_TRIAL * MAX_WINDOW_MINUTES)
    """When an undecided trial is reverted. It is four windows if not given."""
    rehearsal_turns: Count = Field(default=32, ge=0, le=1000)
    """How many recorded turns a change is tried on before its trial. With 0 there is no rehearsal."""
    rehearsal_seconds: Number | None = Field(default=None, ge=1, le=1500)
    """The time that a rehearsal may take. If not given it is one window, and at most ten minutes."""
    drafts: Count = Field(default=3, ge=1, le=32)
    """How many drafts the judge may write to replace one text, within its `retry_after`."""


PartT = TypeVar("PartT", Goal, Rule)


class Charter(_CharterModel):
    """What argus may pursue, and within which limits."""

    goals: list[Goal] = Field(max_length=MAX_GOALS)
    rules: list[Rule] = Field(default=[], max_length=MAX_RULES)
    """With no rules, argus may change any tunable number. Otherwise, only the params that they name."""
    budget: Budget = Budget()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        names, params = [goal.id for goal in self.goals], [(rule.param, rule.cell) for rule in self.rules]
        for index, goal in enumerate(self.goals):
            if goal.id in names[:index]:
                raise _clash(
                    ("goals", index, "id"), f"an earlier goal has the id {goal.id!r}; choose another"
                )
            if goal.direction != "observe" and self.trial_seconds(goal) <= goal.window:
                why = f"a trial of {goal.id!r} lasts a whole window, so it can never finish"
                raise _clash(("budget", "trial_minutes"), f"{why}; allow more than {goal.window_minutes:g}")
        for index, rule in enumerate(self.rules):
            if (rule.param, rule.cell) in params[:index]:
                raise _clash(
                    ("rules", index, "param"), f"an earlier rule is for {rule.param!r}; merge the two"
                )
            if rule.draft and not any(goal.is_for_a_score for goal in self.goals):
                why = "drafts come from turns that scored badly; add a goal whose metric is a score.NAME"
                raise _clash(("rules", index, "draft"), why)
        return self

    def with_absolute_paths(self, argus: str) -> Self:
        """Return the charter with absolute paths. A relative path starts at the hive that contains argus."""
        scope = resolve("..", argus)

        def resolved(part: PartT, **more: str) -> PartT:
            return part.model_copy(update={"cell": part.cell and resolve(part.cell, scope), **more})

        goals = [
            resolved(
                x, metric=resolve_paths(x.metric, scope), quality_gate=resolve_paths(x.quality_gate, scope)
            )
            for x in self.goals
        ]
        return self.model_copy(update={"goals": goals, "rules": [resolved(rule) for rule in self.rules]})

    def goal(self, name: str) -> Goal | None:
        return next((goal for goal in self.goals if goal.id == name), None)

    def trial_seconds(self, goal: Goal) -> float:
        return 60 * (self.budget.trial_minutes or WINDOWS_PER_TRIAL * goal.window_minutes)

    def trial_criteria(self, name: str) -> object:
        """Return the settings that decide a goal's trials, to detect whether a new charter changes them."""
        goal = self.goal(name)
        rehearsal = self.budget.rehearsal_turns
        return goal and (goal.model_dump(exclude={"enabled", "note"}), self.trial_seconds(goal), rehearsal)

    def rehearsal_seconds(self, goal: Goal) -> float:
        return self.budget.rehearsal_seconds or min(goal.window, 600)

    def rule(self, cell: str, param: str) -> Rule | None:
        """Return the rule under which a param may move, or None if it may not."""
        if not self.rules:
            return Rule(param=param)
        found = {rule.cell: rule for rule in self.rules if rule.param == param}
        return found.get(cell) or found.get(None)

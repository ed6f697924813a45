"""`python -m benchmarks.argus.judge [MODEL]`: how often the judge's first step goes the sensible way.

The cases are model-labelled. The prompt was developed on other cases.
"""

import sys
from collections import Counter
from collections.abc import Sequence

import anyio

from cells.argus.charter_schema import Charter, Goal
from cells.argus.judge.allowed_steps import steps_for
from cells.argus.judge.step_prompt import answer_type_for, step_messages
from cells.argus.messages import Baseline, Case, Cycle, GoalReading
from cells.argus.metrics import Prices
from colony.llm import Model, ModelSpec, open_model

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

Labelled = tuple[str, str, float, str, int, str]
"""A direction, a metric and its reading, a param and its value, and the way that it should go."""

CASES: list[Labelled] = [
    ("lower", "output_tokens", 410, "summary_words", 300, "down"),
    ("lower", "tokens", 2900, "history_turns", 12, "down"),
    ("lower", "prompt_tokens", 1500, "examples", 10, "down"),
    ("lower", "cost", 0.004, "max_tokens", 512, "down"),
    ("lower", "cost", 0.02, "drafts", 4, "down"),
    ("lower", "latency_mean", 3.1, "rounds", 6, "down"),
    ("lower", "latency_p95", 12, "max_pages", 20, "down"),
    ("lower", "latency_p50", 0.8, "delay_ms", 400, "down"),
    ("higher", "score.brevity", 0.4, "max_sentences", 12, "down"),
    ("lower", "error_rate", 0.08, "requests_per_second", 200, "down"),
    ("lower", "error_rate", 0.12, "timeout_seconds", 4, "up"),
    ("lower", "dead_letter_rate", 0.03, "max_retries", 2, "up"),
    ("lower", "latency_mean", 5.5, "workers", 4, "up"),
    ("lower", "latency_p95", 2.2, "cache_size", 100, "up"),
    ("lower", "cost", 0.01, "cache_minutes", 10, "up"),
    ("higher", "score.recall", 0.55, "top_k", 6, "up"),
    ("higher", "score.correct", 0.7, "votes", 4, "up"),
    ("higher", "score.complete", 0.5, "max_tokens", 64, "up"),
    ("higher", "score.coherent", 0.6, "remember", 2, "up"),
    ("higher", "score.passed", 0.45, "revisions", 2, "up"),
]


async def tally(model: Model, cases: Sequence[Labelled]) -> Counter[tuple[str, str]]:
    """Count the cases by the way that is right and the way that the judge went."""
    counts: Counter[tuple[str, str]] = Counter()
    for direction, metric, reading, param, present, right in cases:
        fields = {"id": "goal", "metric": metric, "direction": direction, "quality_gate": "score.ok >= 0.9"}
        goal = Goal.model_validate(fields)
        baseline = Baseline(GoalReading(goal.id, "/worker", metric, reading, 200), 0, Prices())
        case = Case(Cycle(1), 0, Charter(goals=[goal]), goal, baseline, {param: present})
        steps = steps_for(case, [])
        ruling = (
            await model.answer(step_messages(case, [], steps), answer_type_for(steps), show_schema=False)
        ).value
        went = ("up" if ruling.value > present else "down") if isinstance(ruling.value, int) else "nowhere"
        counts[right, went] += 1
    return counts


async def main(name: str) -> None:
    async with open_model(ModelSpec(name, lanes=1, threads=1)) as model:
        counts = await tally(model, CASES)
    print(f"{name}: {counts['up', 'up'] + counts['down', 'down']} of {len(CASES)} the sensible way")
    for (right, went), count in sorted(counts.items()):
        print(f"  should go {right}, went {went}: {count}")


if __name__ == "__main__":
    anyio.run(main, sys.argv[1] if sys.argv[1:] else DEFAULT_MODEL)

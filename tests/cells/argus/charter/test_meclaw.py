import json
import re

import pytest

from cells.argus.charter.meclaw import HOW_TO_PORT
from cells.argus.charter.parsing import BadCharter, read_charter
from colony import MutationRejected
from colony.testing import expand

SCHEMA = {"schema": {"id": "text", "note": "text"}}
COST = {"id": "spend", "metric": "llm_cost", "direction": "lower", "quality_gate": "answer_quality"}
DEAD = {"id": "lost", "metric": "dlq_rate", "direction": "observe"}
GAPS = {"id": "goal:gaps", "metric": "gap_rate", "source": "chat", "direction": "lower"}
RULE = {"id": "rule:floor", "kind": "quality_floor_pct", "value": "2"}
OURS = {"id": "cheaper", "metric": "cost", "direction": "lower"}


def write(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def faults_of(path):
    with pytest.raises(BadCharter) as bad:
        read_charter(path)
    return bad.value.faults


@pytest.mark.parametrize(
    ("rows", "line", "sign"),
    [
        ([SCHEMA, COST, DEAD, SCHEMA, RULE], 1, "a line that declares a schema"),
        ([COST, DEAD], 1, "the metric llm_cost"),
        ([OURS, DEAD], 2, "the metric dlq_rate"),
        ([GAPS], 1, "a goal with a source"),
        ([RULE, RULE], 1, "a rule by kind"),
        ([OURS, {"rule": RULE}], 2, "a rule by kind"),
    ],
)
def test_a_meclaw_charter_gets_one_message_that_says_how_to_port_it(rows, line, sign, tmp_path):
    path = write(tmp_path / "goals.jsonl", *rows)
    assert faults_of(path) == (
        f"{path}:{line}: this is a charter in meclaw's format: it has {sign}. {HOW_TO_PORT}",
    )


@pytest.mark.parametrize(
    "row", [OURS | {"kind": "a", "value": 1}, OURS | {"source": "a"}, OURS | {"metric": ["cost"]}, 5]
)
def test_another_mistake_is_not_reported_as_meclaws_format(row, tmp_path):
    assert "meclaw's format" not in "".join(faults_of(write(tmp_path / "goals.jsonl", row)))


def test_the_rules_and_the_gate_in_the_advice_are_valid(tmp_path):
    rules = [json.loads(x) for x in re.findall(r'\{"rule".*?\}\}', HOW_TO_PORT)]
    gate = re.search(r"`(score\.\w+ >=.*?)`", HOW_TO_PORT)[1]
    charter = read_charter(write(tmp_path / "goals.jsonl", OURS | {"quality_gate": gate}, *rules))
    assert [rule.param for rule in charter.rules] == ["max_tokens", "model"]


def test_meclaws_files_as_the_seeds_of_argus_make_one_fault(tmp_path):
    write(tmp_path / "argus/charter/seed/goals.jsonl", SCHEMA, COST, DEAD)
    write(tmp_path / "argus/charter/seed/rules.jsonl", SCHEMA, RULE)
    (tmp_path / "template.toml").write_text('name = "mine"\nversion = "1"\ncells.argus.template = "argus"')
    with pytest.raises(MutationRejected) as refused:
        expand(tmp_path)
    [fault] = refused.value.receipt.details
    assert "the seeds of /mine/argus/charter are in meclaw's format" in fault["message"]
    assert "colony charter check" in fault["message"]

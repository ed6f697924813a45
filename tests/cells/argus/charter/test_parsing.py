import json
from pathlib import Path

import pytest

from cells.argus.charter.parsing import BadCharter, read_charter

ROOT = Path(__file__).parents[4]
TOML = '[[goals]]\nid = "a"\nmetric = "cost"\ndirection = "lower"\n'
ROW = {"id": "a", "metric": "cost", "direction": "lower"}


def read(tmp_path, content, name="charter.toml"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_charter(path)


def fault(tmp_path, content, name="charter.toml"):
    with pytest.raises(BadCharter) as raised:
        read(tmp_path, content, name)
    return raised.value.faults[0].removeprefix(f"{tmp_path}/")


def test_every_shipped_goal_is_valid_and_disabled():
    shipped = sorted((ROOT / "charters").glob("*.toml"))
    seeds = read_charter(ROOT / "templates/argus/charter/seed/goals.jsonl")
    assert len(shipped) == 3
    assert [(x.metric, x.direction) for x in seeds.goals] == [
        ("cost", "lower"),
        ("dead_letter_rate", "observe"),
    ]
    assert not any(goal.enabled for charter in (seeds, *map(read_charter, shipped)) for goal in charter.goals)


def test_three_keys_make_a_goal_and_it_is_disabled(tmp_path):
    [goal] = read(tmp_path, TOML).goals
    assert (goal.id, goal.enabled) == ("a", False)


def test_json_lines_say_all_that_toml_can(tmp_path):
    toml = TOML + '[[rules]]\nparam = "n"\nmin = 1\n[budget]\njudge_tokens = 99\n'
    rows = [ROW, {"rule": {"param": "n", "min": 1}}, {"budget": {"judge_tokens": 99}}]
    assert read(tmp_path, "\n".join(map(json.dumps, rows)), "c.jsonl") == read(tmp_path, toml)


@pytest.mark.parametrize("on", ["true", "1"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", "\n\n \t\n"])
def test_a_bom_and_other_line_endings_are_accepted(tmp_path, on, newline):
    clean = read(tmp_path, TOML + "enabled = true")
    toml, line = f"{TOML}enabled = {on}\n", f'\n{json.dumps(ROW)[:-1]}, "enabled": {on}}}\n'
    assert clean.goals[0].enabled
    assert read(tmp_path, "\ufeff" + toml.replace("\n", newline)) == clean
    assert read(tmp_path, "\ufeff" + line.replace("\n", newline), "goals.txt") == clean


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("min_sample = 3", ":5: goals[0].min_sample: unknown key; did you mean 'min_samples'?"),
        (
            "min_delta_pct = 101",
            ":5: goals[0].min_delta_pct: cost can never fall by 101%; ask for 100 or less",
        ),
        (
            "min_samples = 0",
            ":5: goals[0].min_samples: 0 is not valid: it must be greater than or equal to 1",
        ),
        ("min_samples = true", ":5: goals[0].min_samples: this takes a number"),
        ("window_minutes = nan", ":5: goals[0].window_minutes: NaN is not valid"),
        ("enabled = 2", ":5: goals[0].enabled: 2 is not a boolean"),
        ("enabled = True", ":5:11: this is not TOML"),
        ('quality_gate = "good"', ":5: goals[0].quality_gate: 'good' is not a condition"),
        ('quality_gate = "eror_rate < 1%"', ":5: goals[0].quality_gate: unknown metric 'eror_rate'; did you"),
        ('quality_gate = "error_rate <= 5"', ":5: goals[0].quality_gate: error_rate <= 5 can never fail"),
        (
            'quality_gate = "cost < 98% of baseline"',
            ":5: goals[0].quality_gate: 'cost < 98% of baseline' is no",
        ),
        ('quality_gate = "cost <= baseline + 10%"', ":5: goals[0].quality_gate: cost is not a share, so a"),
        (
            'quality_gate = "error_rate <= baseline + 5"',
            ":5: goals[0].quality_gate: error_rate <= baseline + 5 can",
        ),
        ('quality_gate = "tokens < 0"', ":5: goals[0].quality_gate: tokens < 0 can never hold"),
        (
            'quality_gate = "cost > 2 and cost < 2"',
            ":5: goals[0].quality_gate: cost > 2 and cost < 2 can never",
        ),
        (TOML, ":6: goals[1].id: an earlier goal has the id 'a'"),
        (
            TOML.replace('"cost"', '"costs"'),
            ":7: goals[1].metric: unknown metric 'costs'; did you mean 'cost'?",
        ),
        ('[[goals]]\nid = "b"\nmetric = "cost"', ":5: goals[1].direction: it is missing; add direction"),
        ("[budget]\ntrial_minutes = 60", ":6: budget.trial_minutes: a trial of 'a' lasts a whole window"),
        ("[[rule]]", ":5: rule: unknown key; did you mean 'rules'?"),
        ('[rules]\nparam = "n"', ":5: rules: this must be a list; begin each one with [[rules]]"),
        ('[[rules]]\nparam = "n"\nmin = 3\nmax = 3', ":5: rules[0]: n can never move"),
        ('[[rules]]\nparam = "n"\nmin = 3\nchoices = [4]', ":5: rules[0]: give choices, or bounds"),
        ('[[rules]]\nparam = "n"\n' * 2, ":8: rules[1].param: an earlier rule is for 'n'"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_fix(tmp_path, more, expected):
    assert fault(tmp_path, TOML + more).startswith(f"charter.toml{expected}")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\n\n" + json.dumps(ROW | {"nte": ""}), ":3: goals[0].nte: unknown key; did you mean 'note'?"),
        ('{"id": "a",}', ":1: this is not JSON (Expecting property name"),
        ('{"enabled": 0, "enabled": 1}', ":1: the key 'enabled' appears twice"),
        ("[1]", ":1: goals[0]: [1] is not a table"),
        ("[" * 100_000, ":1: maximum recursion depth"),
        ('{"budget": {}}\n{"budget": {}}', ":2: there is a budget on line 1"),
        (json.dumps(ROW | {"note": "\ud800"}), ":1: goals[0].note: "),
        (" \n", ": there is no goal in it"),
        (json.dumps(ROW).encode("utf-16"), ":1: this is not UTF-8 text"),
        (" " * (2 << 20), ": a charter may take at most 1,048,576 bytes"),
    ],
    ids=range(10),
)
def test_a_fault_in_json_lines_names_its_line(tmp_path, content, expected):
    assert fault(tmp_path, content, "c.jsonl").startswith(f"c.jsonl{expected}")


def test_a_rise_or_a_fall_to_zero_can_be_reached(tmp_path):
    assert read(tmp_path, TOML + "min_delta_pct = 100").goals[0].min_delta_pct == 100
    assert (
        read(tmp_path, TOML.replace("lower", "higher") + "min_delta_pct = 150").goals[0].min_delta_pct == 150
    )

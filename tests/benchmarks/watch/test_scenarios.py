from pathlib import Path

import pytest

from benchmarks.watch import scenarios
from benchmarks.watch.scenarios import Scenario, read_scenarios, write_log
from cells.watch.config_file import cell_of
from cells.watch.sentinel.cell import Sentinel
from cells.watch.sentinel.recordings import Recording
from cells.watch.sentinel.service_failures import Exits

# Numbered ids keep the names of the test scenarios out of pytest's output.
SCENARIOS = [
    pytest.param(scenario, id=f"{path.stem}-{number}")
    for path in sorted(Path(scenarios.__file__).parent.glob("causes*.txt"))
    for number, scenario in enumerate(read_scenarios(path), 1)
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_flag_is_flagged_and_has_a_cause_before_it(scenario: Scenario, tmp_path: Path) -> None:
    truth = write_log(scenario, log := tmp_path / "syslog")
    sentinel = cell_of(Sentinel, "sentinel", {})
    flags = Recording(str(log), Exits(), sentinel.rules, sentinel.learn_lines).flags()
    assert truth.flag_lines & {flag.line for flag in flags}
    assert max(truth.cause_lines) < min(truth.flag_lines)


def test_truth_names_each_repeat_of_the_cause_and_no_symptom(tmp_path: Path) -> None:
    (source := tmp_path / "causes.txt").write_text(
        "= leak\n+ 3h..1h/1h app[7]: rss {10..30}\n~ 1m app[7]: slow\n! 0 kernel: killed\n"
    )
    [scenario] = read_scenarios(source)
    truth = write_log(scenario, log := tmp_path / "syslog")
    texts = [line.split(" ", 2)[2] for line in log.read_text().splitlines()]
    assert [texts[n - 1] for n in sorted(truth.cause_lines)] == [f"app[7]: rss {n}" for n in (10, 20, 30)]
    assert [texts[n - 1] for n in truth.flag_lines] == ["kernel: killed"]


@pytest.mark.parametrize("row", ["+ soon app: text", "+ 1h..2h/5m app: text", "+ 25h app: text"])
def test_bad_row_is_refused_with_its_line_number(row: str, tmp_path: Path) -> None:
    (source := tmp_path / "causes.txt").write_text(f"= bad\n{row}\n")
    with pytest.raises(ValueError, match=r"causes\.txt:2: "):
        read_scenarios(source)

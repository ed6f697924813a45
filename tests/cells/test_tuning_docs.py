import re
import tomllib
from pathlib import Path

import pytest

from colony.testing import expand
from tests.cells.watch.rig import cli


@pytest.mark.parametrize("page", ["agents.md", "watch-tuning.md"])
def test_the_example_charter_is_valid_and_moves_tunables_of_the_cell_that_is_wired(page, tmp_path):
    blocks = re.findall(
        r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/guides" / page).read_text(), re.DOTALL
    )
    [document], [charter] = ([x for x in blocks if word in x] for word in ('"argus"', "[[goals]]"))
    root, said = tomllib.loads(document), tomllib.loads(charter)
    target = f"/{root['edges'][0]['to']}"
    assert {goal["cell"] for goal in said["goals"]} == {target}
    assert {rule["param"] for rule in said["rules"]} <= set(expand(root)[0][target].tunable)
    (tmp_path / "charter.toml").write_text(charter)
    done = cli("charter", "check", tmp_path / "charter.toml")
    assert done.returncode == 0, done.stdout + done.stderr

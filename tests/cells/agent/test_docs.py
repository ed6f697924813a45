import re
import tomllib
from pathlib import Path

import pytest

from colony.testing import expand

DOCS = "".join(page.read_text() for page in sorted(Path(__file__).parents[3].glob("docs/*/agents.md")))
DOCUMENTS = [x for x in re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL) if "[[goals]]" not in x]


@pytest.mark.parametrize("example", DOCUMENTS, ids=lambda x: x[:24])
def test_the_door_takes_each_example(example: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TELEGRAM_TOKEN", "1:example")
    defined: dict[str, type] = {}
    exec(re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)[0], defined)
    root = tomllib.loads(example)
    cells, _ = expand(root if "cells" in root else {"template": "mind"} | root, cells=[defined["Kitchen"]])
    assert any(path.endswith("/gate") for path in cells)

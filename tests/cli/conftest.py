import json
import sys

import pytest

from colony.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["colony", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        if status == 1:
            assert len(err.splitlines()) == 1
        return [json.loads(x) for x in out.splitlines()] if "--json" in line else out + err

    return run

import sys

import pytest

from colony.cli import main


@pytest.fixture
def colony(tmp_path, monkeypatch, capsys):
    """Run the command in this process, in an empty folder. It gives the status, the output and the errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["colony", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, *capsys.readouterr()

    return run

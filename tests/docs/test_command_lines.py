"""Every `colony ...` in the docs names a real command, and options that it has."""

import re
import shlex

import pytest
import typer

from colony.cli import app
from tests.test_docs import PAGES, ROOT

_IN_TEXT = re.compile(r"(?<!`)`(colony [a-z][^`\n]*)`")
_IN_A_BLOCK = re.compile(r"^(?:\$ )?(colony [a-z].*)", re.MULTILINE)


def command_lines(page):
    text = page.read_text()
    shell = "".join(re.findall(r"^```(?:sh|console)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE))
    return [*_IN_TEXT.findall(text), *_IN_A_BLOCK.findall(shell.replace("\\\n", " "))]


def faults_of(line):
    words, command = shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:], typer.main.get_command(app)
    while hasattr(command, "get_command") and words and words[0][0].islower():
        if (command := command.get_command(None, name := words.pop(0))) is None:
            return [f"{line}: no command {name}"]
    known = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
    given = (found[0] for word in words if (found := re.match(r"--[\w-]+", word.lstrip("["))))
    return [f"{line}: no option {name}" for name in given if name not in {*known, "--help"}]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_command_line_is_one_that_colony_takes(page):
    assert [fault for line in command_lines(page) for fault in faults_of(line)] == []


def test_a_wrong_command_or_option_is_noticed():
    assert len(command_lines(ROOT / "README.md")) > 10
    assert all(map(faults_of, ["colony stauts", "colony charter enabel x", "colony run x [--lisen=1]"]))

"""`colony run --no-keep-prompts`."""

import sqlite3
from contextlib import closing, nullcontext

import pytest

from colony import Cell, Context, Started, handler, opening
from colony.llm import ChatMessage, ModelSpec
from colony.testing import ScriptedModel


class Greeter(Cell):
    @handler
    async def started(self, _: Started, ctx: Context[None]) -> None:
        await ctx.model(ModelSpec("tiny.gguf")).chat([ChatMessage("user", "Say hello.")])


@pytest.mark.parametrize(("option", "texts"), [("", 1), ("--no-keep-prompts", 0)])
def test_prompts_are_kept_unless_the_owner_says_no(command, tmp_path, monkeypatch, option, texts):
    monkeypatch.setattr(opening, "open_backend", lambda spec: nullcontext(ScriptedModel(["Hello."])))
    (tmp_path / "colony.toml").write_text('[cells.greeter]\ntype = "Greeter"\n')
    command(f"run colony.toml --import {__name__} --for 1s {option}")
    with closing(sqlite3.connect(tmp_path / "colony.db")) as database:
        counts = [
            database.execute(f"SELECT count(*) FROM model_{x}").fetchone() for x in ("requests", "texts")
        ]
    assert counts == [(1,), (texts,)]

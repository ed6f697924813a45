import json
import re

import pytest

from cells.change.builder import Builder
from cells.change.messages import Wish
from colony import MutationRejected, open_colony
from colony.llm.llama.grammar.compiling import json_rule
from colony.testing import ScriptedModel, simulate
from tests.specimens import dead, edges

ROOT = {
    "cells": {
        "inbox": {"type": "relay"},
        "poll": {"type": "timer", "params": {"at_start": False, "every": "1d"}},
    }
}


def steps(*written):
    return {"steps": list(written)}


def adding(**params):
    timer = {"do": "add", "template": "timer", "name": "t", "params": params}
    return steps(timer, {"do": "connect", "from": "t", "to": "inbox"})


async def draft(model, wish="a timer", **params):
    async with simulate(root=ROOT, model=model) as colony:
        made = await (await colony.spawn("/builder", Builder("m", **params))).ask(Builder.draft, Wish(wish))
        assert [node.path for node in (await colony.ledger.graph()).nodes] == ["/builder", "/inbox", "/poll"]
        assert len(await colony.ledger.mutations()) == 2 and await dead(colony) == []
        return made


async def test_a_refused_draft_is_repaired_from_the_dry_runs_errors(autojump_clock):
    model = ScriptedModel([adding(every="hourly"), adding(every="1h")])
    made = await draft(model)
    assert (made.attempts, made.changes) == (2, ('add /t (timer) every="1h"', "connect /t -> /inbox"))
    assert "'hourly' is no duration" in model.requests[1].messages[-1].content


async def test_the_longest_wish_fits_beside_a_long_answer(autojump_clock):
    made = await draft(ScriptedModel([adding(every="1h")]), "a timer " * 500, max_tokens=3000)
    assert made.faults == ()


async def test_a_change_keeps_the_other_params(autojump_clock):
    made = await draft(ScriptedModel([steps({"do": "change", "name": "poll", "params": {"every": "2m"}})]))
    assert json.loads(made.manifest)["diff"]["replace_nodes"][0]["with"]["params"] == {
        "at_start": False,
        "every": "2m",
    }


@pytest.mark.parametrize(
    ("seconds", "how", "attempts", "cause"),
    [
        (0, {"attempts": 2}, 2, "no duration"),
        (40, {"timeout": "1m"}, 1, "timeout of 1m"),
        (0, {"wish": " "}, 0, "a wish has"),
        (0, {"templates": ("submit",)}, 0, "guarded"),
    ],
)
async def test_the_builder_stops_at_its_budget_and_says_why(seconds, how, attempts, cause, autojump_clock):
    made = await draft(ScriptedModel(lambda _: adding(every="x"), seconds=seconds), **how)
    assert (made.manifest, made.attempts) == (None, attempts) and cause in made.faults[0]


async def test_the_model_is_held_to_what_is_in_the_catalogue_and_not_guarded(autojump_clock):
    model = ScriptedModel([adding()])
    await draft(model)
    grammar = json_rule(model.requests[0].json_schema)
    offered = re.findall(r'"template": \{"const": "([\w-]+)"', json.dumps(model.requests[0].json_schema))
    assert {"timer", "submit", "script", "gate"} & set(offered) == {"timer"}
    assert '"at_start"' in grammar


async def test_a_builder_cannot_be_wired_to_the_door(autojump_clock):
    root = {
        "cells": {"b": {"type": "builder", "params": {"model": "m"}}},
        "edges": edges(("b", "/colony/mutations")),
    }
    with pytest.raises(MutationRejected, match="edge_type_mismatch"):
        async with simulate(root=root):
            pass


@pytest.mark.model
async def test_the_real_model_writes_a_manifest_that_the_door_commits():
    async with open_colony(root=ROOT) as colony:
        builder = await colony.spawn("/builder", Builder("HuggingFaceTB/SmolLM2-135M-Instruct"))
        made = await builder.ask(Builder.draft, Wish("poll should run every 5 minutes"))
        assert made.manifest, made
        assert (await colony.apply(made.manifest)).changes == made.changes

"""Nothing that would let argus silence an alert is tunable."""

from importlib.metadata import entry_points

from colony.testing import expand

ON_THE_PATH = "cells.watch.", "cells.alerts.", "cells.council.", "cells.agent.", "cells.liveness."

_CAUSE = "only the search for a cause reads it, after the finding has gone to the gate"
_REPLY = "only calls that answer a person read it, and those are not offered notify_owner"
SAFE = {
    ("council", "cause_model"): _CAUSE,
    ("council", "cause_rounds"): _CAUSE,
    ("council", "cause_tokens"): _CAUSE,
    ("council", "cause_think"): _CAUSE,
    ("thinker", "reply_model"): _REPLY,
    ("thinker", "reply_think"): _REPLY,
    ("thinker", "reply_tokens"): _REPLY,
    ("thinker", "reply_prompt"): _REPLY,
    ("thinker", "reply_threads"): _REPLY,
}


def test_each_tunable_on_the_path_of_an_alert_has_a_reason_to_be_safe():
    types = {x.name: x.load() for x in entry_points(group="colony.cells") if x.module.startswith(ON_THE_PATH)}
    assert {"log-file", "sentinel", "council", "seat", "gate", "push", "watchdog", "telegram"} <= set(types)
    for template in "watch", "mind", "keeper":
        assert set(map(type, expand(template)[0].values())) <= set(types.values())
    assert {(name, param) for name, kind in types.items() for param in kind.tunable} == set(SAFE)

"""A real model calls a tool, and is asked for the result after a restart, when the tool's source is gone.
Then a file changes before each of four messages, whose answers must have its new content.

`python -m benchmarks.agent.real_mind [MODEL]`. Each message goes through `colony mind say` in a new process.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from random import SystemRandom

from cells.models import DEMO_MODEL

SERVER = Path(__file__).parents[2] / "tests/cells/agent/tools/parcels.py"
MESSAGES = (
    "Read the file safe.txt and tell me the combination.",
    "Read it again.",
    "What is the combination?",
    "I have edited safe.txt. What does it say?",
    "Is that still right?",
)


def colony(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "colony.cli", *arguments]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def configure(folder: Path, **params: object) -> None:
    (folder / "mind.json").write_text(json.dumps({"template": "mind", "params": params}))
    colony(folder, "run", "mind.json", "--for", "100ms")


def trial(folder: Path, model: str, tools: dict[str, object], first: str, again: str, fact: str) -> bool:
    """The fact is drawn at random and is in neither message, so only the tool can have given it."""
    configure(folder, thinker={"model": model}, **tools)
    answer = colony(folder, "mind", "say", first)
    configure(folder, thinker={"model": model})
    kept = json.loads(colony(folder, "mind", "memory", "--json"))["threads"]
    called = [thread["topic"] for thread in kept if fact in thread["text"] and thread["topic"].endswith(")")]
    recalled = colony(folder, "mind", "say", again)
    print(
        f"> {first}\n{answer}\n  in memory: {called}\n> {again} (restarted, no tools)\n{recalled}\n",
        flush=True,
    )
    return bool(called) and fact in recalled


def reread(folder: Path, model: str, rng: SystemRandom) -> list[bool]:
    (files := folder / "desk").mkdir()
    configure(folder, thinker={"model": model}, files={"folder": str(files)})
    passed = []
    for message in MESSAGES:
        code = str(rng.randrange(1000, 10_000))
        (files / "safe.txt").write_text(f"The combination is {code}.\n")
        print(
            f"> {message} (it is {code})\n{(answer := colony(folder, 'mind', 'say', message))}\n", flush=True
        )
        passed.append(code in answer)
    return passed[1:]


def main(model: str = DEMO_MODEL) -> int:
    rng = SystemRandom()
    code, city = (
        str(rng.randrange(1000, 10_000)),
        rng.choice(["Riga", "Porto", "Bergen", "Turin", "Ghent"]),
    )
    server = {
        "command": [sys.executable, str(SERVER)],
        "env": {"PARCEL_CITY": city},
        "allow": ["parcel_status"],
    }
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        (files := Path(one, "desk")).mkdir()
        (files / "door.txt").write_text(f"The door code is {code}.\n")
        passed = [
            trial(
                Path(one),
                model,
                {"files": {"folder": str(files)}},
                "Read the file door.txt and tell me the door code.",
                "What is the door code?",
                code,
            ),
            trial(
                Path(other),
                model,
                {"mcp": {"servers": {"post": server}}},
                "Where is parcel 5521?",
                "Which city is my parcel in?",
                city,
            ),
        ]
    with tempfile.TemporaryDirectory() as folder:
        fresh = reread(Path(folder), model, rng)
    print(f"{sum(passed)} of {len(passed)} remembered; {sum(fresh)} of {len(fresh)} read anew")
    return 0 if all(passed + fresh) else 1


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))

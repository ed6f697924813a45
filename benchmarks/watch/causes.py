"""How often the cause of a flag is found when it is in other lines: by code alone, or by code and seats.

Each scenario's log goes into an archive up to the flag. The seats run with the watch's default budget, and
are not asked to explain, which costs every council the same. They take no exam, so that they always vote, and
together they weigh as much as code.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import anyio
from msgspec import Struct

from benchmarks.intervals import share
from benchmarks.watch.scenarios import Scenario, read_scenarios, write_log
from cells.alerts.messages import Flag, Investigation
from cells.council import Budget, Skill
from cells.council.ballots import letter
from cells.council.seat_cell import SITTING_SUPERVISION
from cells.council.tally import tally
from cells.watch.archive.cell import Archive
from cells.watch.council.case_budget import CaseBudget
from cells.watch.council.params import CouncilParams, WatchSeat
from cells.watch.council.questions import ROLES
from cells.watch.council.root_cause import CODE, by_code, by_council
from cells.watch.council.tools import Tools
from cells.watch.messages import Lines
from cells.watch.sentinel.recordings import Recording
from cells.watch.sentinel.service_failures import Exits
from colony import Context, Message, handler, open_colony, seconds


class Investigate(Message):
    flag: Flag
    archive: str


class Found(Struct):
    investigation: Investigation
    suspects: list[int]
    first: int | None
    """The line with the most belief, whether or not that is enough to name it."""
    blind: int | None = None
    """The line that the models alone prefer in the first round."""
    tokens: int = 0
    seconds: float = 0.0


class Investigator(CouncilParams):
    supervision = SITTING_SUPERVISION

    @handler
    async def investigate(self, order: Investigate, ctx: Context[None]) -> Found:
        tools = Tools(ctx, order.flag, order.archive, None)
        gathered = await tools.gather()
        found = by_code(order.flag, gathered, [])
        suspects = [x.line for x in sorted((x.observation for x in gathered.suspects), key=lambda x: x.at)]
        if not (members := self.members()):
            return Found(found, suspects, next((x.observation.line for x in gathered.suspects), None))
        for spec in self.models():
            await ctx.model(spec).footprint()
        seats = [replace(seat, skill=Skill(CODE.weight / len(members))) for seat in members]
        budget = CaseBudget(self.rounds, self.tokens, seconds(self.time), "").budget() or Budget()
        found, decision = await by_council(
            ctx, order.flag, gathered, found, seats, tools, budget, explain=False
        )
        choice = tally([x for x in decision.opinions if x.round == 1 and x.seat != "code"], 0.5, None).choice
        blind = {letter(number): line for number, line in enumerate(suspects, 1)}.get(choice or "")
        lines = {letter(x.line): tools.shown[x.text].line for x in decision.evidence}
        first = lines.get(max(lines, key=lambda x: decision.beliefs.get(x, 0), default=""))
        return Found(found, suspects, first, blind, decision.tokens, decision.seconds)


async def measure(scenarios: list[Scenario], investigator: Investigator, folder: Path, show: bool) -> None:
    counts, now, results = Counter[str](), 0.0, []
    async with open_colony(cells=[Investigator], clock=lambda: now) as colony:
        council = await colony.spawn("/council", investigator)
        for number, scenario in enumerate(scenarios):
            truth = write_log(scenario, log := folder / "syslog")
            flag = next(x for x in Recording(str(log), Exits()).flags() if x.line in truth.flag_lines)
            now, path = flag.at, f"/archive{number}"
            await colony.spawn(path, Archive())
            texts = log.read_text().splitlines()[: flag.line]
            await colony.tell(path, Lines(str(log), 1, texts, now, live=False))
            results.append(found := await council.ask(Investigator.investigate, Investigate(flag, path)))
            cause, right = found.investigation.cause, truth.cause_lines
            counts["Among code's suspects"] += bool(right & set(found.suspects))
            counts["Ranked first"] += found.first in right
            counts["Named rightly"] += cause is not None and cause.line in right
            counts["Named wrongly"] += cause is not None and cause.line not in right
            counts["First for the models alone, blind"] += found.blind in right
            if show:
                print(number, right & set(found.suspects), *found.investigation.votes, sep=" | ", flush=True)
    print(*(f"{name}: {share(count, len(results))}" for name, count in counts.items()), sep="\n")
    print(f"{fmean(x.tokens for x in results):.0f} tokens and {fmean(x.seconds for x in results):.1f} s each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="one for each seat, up to three; with none, code alone")
    parser.add_argument("--scenarios", type=Path, default=Path(__file__).with_name("causes.txt"))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--show", action="store_true", help="list each scenario's votes")
    options = parser.parse_args()
    seats = [WatchSeat(role, model) for role, model in zip(ROLES, options.models, strict=False)] or [
        WatchSeat()
    ]
    investigator = Investigator(embeddings="", seats=seats, rounds=options.rounds)
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(measure, read_scenarios(options.scenarios), investigator, Path(folder), options.show)


if __name__ == "__main__":
    main()

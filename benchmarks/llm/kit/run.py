"""Build llama.cpp for this machine's card, run colony's checks and benchmarks on it, and write a report.

It needs no network. Run it again to go on from where it stopped.
The exit status is 0 if every target was met, 1 if not, 2 if the kit cannot run here, and 75 if steps remain.
"""

import argparse
import math
import os
import platform
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.llm.kit import build, cuda, report
from benchmarks.llm.kit.install import DEFAULT_FOLDER, Folder, KitError, claim, unpack
from benchmarks.llm.kit.processes import OutOfTime, execute
from benchmarks.llm.kit.report import Result
from benchmarks.llm.kit.steps import GIB, ON_A_CARD, REHEARSAL, Step

STEP_SECONDS = 480
"""A measurement that takes longer has failed."""
STEPS_REMAIN = os.EX_TEMPFAIL

_MIN_SECONDS_TO_START = 90


class Run:
    def __init__(self, folder: Folder, card: cuda.Card | None, deadline: float) -> None:
        self._folder, self._card, self._deadline = folder, card, deadline

    def build(self, jobs: int) -> None:
        """With nothing to compile this takes a few seconds, so every run starts with it."""
        options = cuda.cmake_options(self._card, self._folder) if self._card else ["-DGGML_CUDA=OFF"]
        began = time.monotonic()
        for command in build.configure(self._folder, options), build.compile_all(self._folder, jobs):
            status, output = execute(command, self._folder.root / "build.log", math.inf, self._deadline)
            if status:
                errors = [line for line in output.splitlines() if "error" in line.lower()]
                tail = "\n".join(line[:400] for line in (*errors[:20], *output.splitlines()[-20:]))
                raise KitError(f"llama.cpp did not build; see {self._folder.root / 'build.log'}\n{tail}")
        print(f"llama.cpp is built, after {time.monotonic() - began:.0f} s of this run")

    def measure(self, step: Step) -> Result:
        if self._deadline - time.monotonic() < _MIN_SECONDS_TO_START:
            raise OutOfTime
        began, log = time.monotonic(), self._folder.root / "step.log"
        python, kit = [str(self._folder.python), "-P", "-m"], str(self._folder.root)
        command = [*python, "benchmarks.llm", step.part, "--kit", kit, *step.options]
        command.append("--need-gpu" if self._card else "--rpc")
        if step.shape:
            model = self._folder.models / f"{step.shape}.gguf"
            command += "--model", str(model)
            if not model.exists():
                self.remove_models()
                writer = [*python, "benchmarks.llm.shapes", step.shape, str(model), "--kit", kit]
                status, output = execute(writer, log, STEP_SECONDS, self._deadline, self._environment(step))
                if status:
                    return Result("FAILED", time.monotonic() - began, output)
        status, output = execute(
            command, log, STEP_SECONDS - (time.monotonic() - began), self._deadline, self._environment(step)
        )
        return report.judge(status, time.monotonic() - began, output.replace(f"{self._folder.models}/", ""))

    def remove_models(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder.models)

    def _environment(self, step: Step) -> dict[str, str]:
        """Nothing that the user has set for colony, llama.cpp or Python may change what is measured."""
        prefixes = "COLONY_", "LLAMA_", "GGML_", "PYTHON"
        environment = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
        if self._card:
            environment["CUDA_VISIBLE_DEVICES"] = self._card.uuid
        if not self._card or self._card.mebibytes > step.budget + 2 * GIB:
            environment["COLONY_MODEL_BUDGET"] = f"{step.budget}MiB"
        return environment | {"PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}


def _describe(card: cuda.Card | None) -> tuple[str, list[str]]:
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip(" \t:")
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    host = f"{cpu or platform.machine()}, {_cores()} cores, {ram:.0f} GiB of RAM"
    facts = [host, f"Python {platform.python_version()}"]
    if card is None:
        return "the CPU", ["A rehearsal, with small models and an RPC server as the card", *facts]
    return card.name, [f"{card.mebibytes:,} MiB, sm_{card.architecture}, driver {card.driver}", *facts]


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def _run(given: argparse.Namespace, deadline: float) -> int:
    card, folder = None if given.cpu else cuda.find_card(), Folder(given.folder.resolve())
    steps = {step.name: step for step in (ON_A_CARD if card else REHEARSAL)}
    if unknown := set(given.steps) - {"build", *steps}:
        raise KitError(f"no step is called {min(unknown)!r}; name some of build, {', '.join(steps)}")
    claim(folder)
    unpack(Path(sys.argv[0]), folder)
    (saved := folder.results / (card.uuid if card else "cpu")).mkdir(parents=True, exist_ok=True)
    results = {name: report.load(saved, name) for name in steps}
    wanted = [name for name in steps if (name in given.steps if given.steps else results[name] is None)]
    run, target = Run(folder, card, deadline), given.report or folder.root / "report.md"

    def write_report() -> None:
        target.write_text(report.render(*_describe(card), results))

    write_report()
    try:
        print(f"Building llama.cpp; the log is {folder.root / 'build.log'}", flush=True)
        run.build(given.jobs)
        for name in wanted:
            print(f"\n== {name}", flush=True)
            results[name] = result = run.measure(steps[name])
            report.save(saved, name, result)
            write_report()
            print(
                f"{result.output.rstrip()[-3000:]}\n== {result.outcome}, in {result.seconds:.0f} s",
                flush=True,
            )
    except OutOfTime:
        print(f"\nThe time is up. Run the same command again to go on. The report so far is {target}")
        return STEPS_REMAIN
    run.remove_models()
    counted = [results[name] for name in (wanted if given.steps else steps)]
    met = sum(result is not None and result.outcome == "met" for result in counted)
    if counted:
        print(f"\n{met} of {len(counted)} steps met all their targets. The report is {target}")
    return 0 if met == len(counted) else 1


def main() -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("steps", nargs="*", metavar="STEP", help="run only `build`, or these steps of the report again")
    option("--minutes", type=float, default=math.inf, help="stop after so long; at least 9")
    option("--folder", type=Path, default=DEFAULT_FOLDER, help="for the build and one model: 22 GiB at most")
    option("--report", type=Path, help="the file to write; FOLDER/report.md by default")
    option("--jobs", type=int, default=_cores(), help="how many compilers run at once")
    option("--cpu", action="store_true", help="rehearse with small models, and an RPC server as the card")
    given = parser.parse_args()
    if not given.minutes >= 9 or given.jobs < 1:
        parser.error("--minutes must be at least 9, which any one step fits in, and --jobs at least 1")
    for number in signal.SIGTERM, signal.SIGHUP:  # Exiting by an exception stops the step that is running.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        return _run(given, began + 60 * given.minutes)
    except (KitError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT

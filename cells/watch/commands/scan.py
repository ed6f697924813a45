"""`colony scan`: run only the sentinel on files."""

import typer

from cells.watch.commands.options import Config, Files
from colony.terminal import AsJson, say_json


def scan(files: Files, config: Config = None, as_json: AsJson = False) -> None:
    """List what the sentinel flags in logs or metric tables. Each file is read separately, with no model."""

    from cells.alerts.gate.formatting import where
    from cells.text import short_line
    from cells.watch.config_file import cell_of, read_params
    from cells.watch.sentinel.cell import Sentinel
    from cells.watch.sentinel.full_disks import Filesystems
    from cells.watch.sentinel.recordings import Recording
    from cells.watch.sentinel.service_failures import Exits
    from colony.words import counted

    sentinel = cell_of(Sentinel, "sentinel", read_params(config))
    for source in files:
        recording, flags = Recording(source, Exits(), sentinel.rules, sentinel.learn_lines), 0
        filesystems = Filesystems()
        for flag in (filesystems.place(each, {}, []) for each in recording.flags()):
            flags += 1
            if as_json:
                keys = "source", "line", "kind", "subject", "severity", "summary", "at", "key"
                say_json({key: getattr(flag, key) for key in keys})
            else:
                typer.echo(f"{where(flag)}: {flag.severity}, {flag.kind}: {short_line(flag.summary)}")
        if recording.caveat:
            typer.echo(short_line(recording.caveat), err=True)
        if not as_json:
            typer.echo(f"{short_line(source)}: {counted(recording.lines, 'line')}, {counted(flags, 'flag')}")

"""`colony service`."""

import getpass
import sys
from pathlib import Path
from typing import Annotated

import typer

from colony.terminal import DEFAULT_DB, Db

_UNIT = """\
# Save this as /etc/systemd/system/colony.service, then: systemctl enable --now colony
[Unit]
Description=colony watch
After=network.target
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
SupplementaryGroups={groups}
WorkingDirectory={folder}
EnvironmentFile=-{folder}/colony.env
ExecStart={command}
WatchdogSec=180
Restart=always
RestartSec=10
# When memory runs out, the watch must survive to report it.
OOMScoreAdjust=-500
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target"""


def service(
    config: Annotated[Path, typer.Argument(help="The watch's file.")] = Path("colony.toml"),
    db: Db = DEFAULT_DB,
) -> None:
    """Print a systemd unit that keeps the watch running, with a watchdog."""
    import grp

    from cells.watch.config_file import read_params
    from colony import ColonyError

    read_params(config)
    words = [sys.executable, "-m", "colony.cli", "run", str(config.absolute()), "--db", str(db.absolute())]
    folder = str(Path.cwd())
    if not "".join([*words, folder]).isprintable():
        raise ColonyError("a unit cannot name a path with a control character in it")
    # The groups that may read the system's logs.
    groups = [group.gr_name for group in grp.getgrall() if group.gr_name in ("adm", "systemd-journal")]
    command = " ".join(map(_quoted, words))
    typer.echo(
        _UNIT.format(
            user=getpass.getuser(), groups=" ".join(groups), folder=folder.replace("%", "%%"), command=command
        )
    )


def _quoted(word: str) -> str:
    escaped = word.translate(str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"}))
    return escaped if escaped == word and not {" ", "'", ";"} & set(word) else f'"{escaped}"'

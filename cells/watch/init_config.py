"""Inspect this machine and generate its first colony.toml, for `colony init`."""

import json
import math
import os
from pathlib import Path
from typing import NamedTuple

import anyio
import psutil

from cells.watch.sources import machine_checks
from cells.watch.sources.logfile import journal_is_the_log, system_log
from colony.llm import ModelError, gpu_budget, has_llama
from colony.words import show_size

_SERVERS = {
    *("caddy", "dockerd", "haproxy", "jellyfin", "llama-server", "mariadbd", "mosquitto", "mysqld"),
    *("nginx", "ollama", "postgres", "redis-server", "smbd", "sshd", "syncthing", "tailscaled"),
}
_GIB = 2**30


class ModelRequirements(NamedTuple):
    model: str
    memory: float
    """Approximate bytes, including its lanes."""
    cores: float
    """The cores that it needs, with no GPU, to finish a sitting within the time limit."""


# Best first. All are openly licensed and follow instructions.
MODELS = (
    ModelRequirements("unsloth/Qwen3.5-9B-GGUF:Q4_K_M", 7 * _GIB, math.inf),
    ModelRequirements("unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M", 4 * _GIB, 8),
    ModelRequirements("HuggingFaceTB/SmolLM3-3B", 4 * _GIB, 4),
    ModelRequirements("HuggingFaceTB/SmolLM2-360M-Instruct", 1 * _GIB, 2),
)


def pick_model(available: float, cores: int, gpu: float = 0) -> str | None:
    """Return the best model that leaves half of the free RAM, or of the GPU's memory, to other programs."""
    return next((x.model for x in MODELS if 2 * x.memory <= max(gpu, available * (x.cores <= cores))), None)


def _gpu_bytes() -> int:
    try:
        return anyio.run(gpu_budget)
    except ModelError:  # `colony doctor` says what is wrong, and a watch needs no GPU.
        return 0


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def first_config(model: str | None, *, pick: bool) -> str:
    available, cores = psutil.virtual_memory().available, os.cpu_count() or 1
    gpu = _gpu_bytes()
    chosen = model or (pick_model(available, cores, gpu) if pick and has_llama() else None)
    hardware = (
        f"{cores} CPUs and {show_size(available, 1)} free"
        + f", and {show_size(gpu, 1)} on its GPU" * bool(gpu)
    )
    needs = "\n# A local model needs: pip install 'colony-cells[llama]'" * (not has_llama())
    log = system_log()
    if log is None and not journal_is_the_log():
        logs = 'paths = []  # No system log was found. Name some, as in ["/var/log/app/*.log"]'
    else:
        logs = f"paths = {_toml([log] if log else [])}  # Globs work too"
    running = {each.info["name"] for each in psutil.process_iter(("name",))}
    zone = str(Path("/etc/localtime").resolve()).partition("zoneinfo/")[2]
    return f"""\
template = "watch"

[params.logs]
{logs}

[params.journal]
enabled = {_toml(journal_is_the_log())}

[params.machine]
disks = {_toml(machine_checks.local_disks())}
processes = {_toml(sorted(running & _SERVERS))}  # These must keep running

[params.endpoints]
# http = ["http://localhost:8080/health"]
# tcp = ["localhost:5432"]
# certificates = ["example.org"]

[params.commands]
# checks.load = ["/usr/lib/nagios/plugins/check_load", "-w", "8", "-c", "16"]

[params.pings]
# key = "${{PING_KEY}}"  # From the environment. Make one with: openssl rand -hex 16
# jobs.backup = "1d"  # End the job with: curl -fsS http://127.0.0.1:7778/$PING_KEY/backup/$?

[params.fresh]
# files = {{ "/srv/backup/*.tar" = "26h" }}

[params.council]
# This machine had {hardware}. With no model, the rules alone decide.{needs}
{"" if chosen else "# "}model = {_toml(chosen or MODELS[-1].model)}

[params.gate]
quiet_hours = "22:00-07:00"  # Critical alerts still come
{"" if zone else "# "}time_zone = {_toml(zone or "Europe/Berlin")}
daily_cap = 5

[params.push]
# urls = ["${{NOTIFY_URL}}"]  # An Apprise URL such as ntfy://my-topic, taken from the environment
"""

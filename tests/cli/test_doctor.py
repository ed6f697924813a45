import json
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

import anyio
import pytest
from typer.testing import CliRunner

from colony.cli import app, doctor
from colony.llm.capacity import diagnostics


@pytest.fixture(autouse=True)
def machine(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """No card, empty caches, and no other package's checks."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("COLONY_MODEL_BUDGET", raising=False)
    monkeypatch.setattr(diagnostics, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(doctor, "entry_points", lambda group: [])


def examine(*arguments: str) -> dict[str, tuple[str, str]]:
    done = CliRunner().invoke(app, ["doctor", "--json", *arguments], catch_exceptions=False)
    report = json.loads(done.stdout)
    found = {row["check"]: (row["status"], row["detail"]) for row in report["checks"]}
    assert done.exit_code == (not report["ok"]) == any(status == "fail" for status, _ in found.values())
    return found


def test_a_machine_with_no_gpu_passes() -> None:
    found = examine()
    assert list(found) == ["llama.cpp", "gpu", "memory", "models", "lanes"]
    assert found["gpu"] == ("ok", "no NVIDIA card found; models run on the CPU")
    assert found["llama.cpp"][1].startswith("llama-cpp-python 0.3.38")


def test_a_gpu_that_the_build_cannot_use_is_reported(tmp_path: Path) -> None:
    (driver := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA GeForce RTX 4090\n")
    driver.chmod(0o755)
    done = CliRunner().invoke(app, ["doctor"])
    assert done.exit_code == 1
    assert "FAIL  gpu        THE GPU IS NOT USED: llama.cpp cannot use NVIDIA GeForce RTX 4090" in done.stdout


def test_a_card_with_no_driver_and_too_large_a_budget_are_warnings(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (slot := tmp_path / "pci" / "0000:01:00.0").mkdir(parents=True)
    (slot / "vendor").write_text("0x10de\n")
    (slot / "class").write_text("0x030000\n")
    monkeypatch.setenv("COLONY_MODEL_BUDGET", "999TiB")
    monkeypatch.setenv("COLONY_LANE_QUOTA", "1GiB")
    monkeypatch.setattr(diagnostics, "MIN_FREE_DISK_BYTES", 2**62)
    found = examine()
    assert [found[check][0] for check in ("gpu", "memory", "lanes")] == ["warn"] * 3
    assert "no working driver" in found["gpu"][1]


def test_bad_settings_and_a_broken_build_fail(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "colony").write_text("a file where the cache should be")
    monkeypatch.setenv("COLONY_LANE_QUOTA", "plenty")
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    found = examine()
    assert {status for status, _ in found.values()} == {"fail"}
    assert "reinstall llama-cpp-python" in found["llama.cpp"][1]
    assert "not a writable folder" in found["models"][1]
    assert "COLONY_LANE_QUOTA is 'plenty'" in found["lanes"][1]


async def echoes(config: Path, _: Any) -> Any:
    return [("monitors", "warn", config.name)]


async def raises(*_: Any) -> Any:
    raise KeyError("oops")


async def hangs(*_: Any) -> Any:
    await anyio.sleep_forever()


async def is_silent(*_: Any) -> Any:
    return []


async def babbles(*_: Any) -> Any:
    return [("monitors", "splendid", "")]


def test_other_packages_checks_run_and_every_failure_is_reported(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    broken = ["raises", "hangs", "is_silent", "babbles", "is_missing"]
    entries = [EntryPoint(name, f"{__name__}:{name}", "colony.checks") for name in ["echoes", *broken]]
    monkeypatch.setattr(doctor, "entry_points", lambda group: [e for e in entries if e.group == group])
    monkeypatch.setattr(doctor, "CHECK_TIMEOUT", 0.05)
    (config := tmp_path / "colony.toml").touch()
    found = examine(str(config))
    assert found["monitors"] == ("warn", "colony.toml")
    for name, cause in zip(
        broken, ["oops", "not finish", "nothing", "splendid", "AttributeError"], strict=True
    ):
        assert (found[name][0], cause in found[name][1]) == ("fail", True)


def test_a_document_that_run_would_refuse_fails(tmp_path: Path) -> None:
    (config := tmp_path / "colony.toml").write_text('cells.a = {type = "llm", params.model = "nope.gguf"}')
    status, detail = examine(str(config))["document"]
    assert status == "fail" and "no model file 'nope.gguf'" in detail

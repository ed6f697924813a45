import io
import math
import platform
import subprocess
import sys
import tarfile
import time
import zipfile
from contextlib import suppress

import psutil
import pytest

from benchmarks.llm.kit import cuda, report
from benchmarks.llm.kit.install import PYTHON, Folder, KitError, claim, unpack
from benchmarks.llm.kit.processes import OutOfTime, execute
from benchmarks.llm.kit.sources import trim
from benchmarks.llm.kit.steps import ON_A_CARD, REHEARSAL
from benchmarks.llm.shapes import KNOWN, SMALL

HERE = f"Python {PYTHON} on {platform.machine()}"


def tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def kit(folder, *, colony="1", llama="1", target=HERE):
    sources = {"PKG-INFO": "Name: llama_cpp_python\nVersion: 7", "llama_cpp/__init__.py": f"n = {llama}"}
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(zipfile.ZipInfo("colony/__init__.py"), f"n = {colony}")
    with zipfile.ZipFile(path := folder / "kit.pyz", "w") as archive:
        archive.write(tar(folder / "sources.tar", sources), "sources.tar.xz")
        archive.writestr("wheels/colony.whl", wheel.getvalue())
        archive.writestr("target", target)
    return path


def test_sources_keep_the_backends_that_are_built_and_the_templates(tmp_path):
    kept = ["ggml/src/ggml.c", "ggml/src/ggml-cuda/vendors/cuda.h", "models/templates/a.jinja"]
    dropped = ["ggml/src/ggml-vulkan/a.cpp", "models/ggml-vocab-a.gguf", "docs/a.md", ".git/HEAD"]
    sdist = tar(tmp_path / "sdist", {f"top/vendor/llama.cpp/{name}": "" for name in kept + dropped})
    trim(sdist, tmp_path / "trimmed")
    with tarfile.open(tmp_path / "trimmed") as trimmed:
        assert trimmed.getnames() == [f"vendor/llama.cpp/{name}" for name in kept]


def test_unpacked_kit_imports_its_own_packages_alone(tmp_path):
    unpack(kit(tmp_path, colony="5"), folder := Folder(tmp_path / "kit"))
    program = (
        "import colony, importlib.metadata as m, importlib.util as u;"
        "print(colony.n, m.version('llama-cpp-python'), u.find_spec('pytest'))"
    )
    assert subprocess.check_output([folder.python, "-I", "-c", program], text=True) == "5 7 None\n"


@pytest.mark.parametrize(
    ("change", "kept"),
    [({}, (True, True)), ({"colony": "2"}, (True, False)), ({"llama": "2"}, (False, False))],
)
def test_new_kit_keeps_the_build_and_results_that_still_hold(change, kept, tmp_path):
    unpack(kit(tmp_path), folder := Folder(tmp_path / "kit"))
    folder.cmake.mkdir()
    folder.results.mkdir()
    unpack(kit(tmp_path, **change), folder)
    assert (folder.cmake.exists(), folder.results.exists()) == kept


def test_kit_for_another_python_is_refused(tmp_path):
    with pytest.raises(KitError, match=r"the kit is for Python 3\.99 on x86_64, and this is Python"):
        unpack(kit(tmp_path, target="Python 3.99 on x86_64"), Folder(tmp_path / "kit"))


def test_folder_with_other_files_is_refused(tmp_path):
    claim(folder := Folder(tmp_path / "new"))
    folder.models.mkdir()
    claim(folder)
    with pytest.raises(KitError, match="not the kit's"):
        claim(Folder(tmp_path))


@pytest.mark.parametrize(
    ("status", "output", "outcome"),
    [
        (0, "2 of 2 targets met\n", "met"),
        (1, "1 of 2 targets met\n", "MISSED"),
        (0, "  not run: it does not fit\n\n0 of 0 targets met\n", "not run"),
        (1, "  met    one\nTraceback", "FAILED"),
        (0, "", "FAILED"),
        (-6, "2 of 2 targets met\n", "FAILED"),
    ],
)
def test_step_counts_as_met_only_if_it_ran_to_its_end(status, output, outcome):
    assert report.judge(status, 1, output).outcome == outcome


def test_report_names_the_card_and_the_steps_that_remain(tmp_path):
    report.save(tmp_path, "a", report.judge(1, 12.3, "  MISSED speed\n0 of 1 targets met\n"))
    text = report.render("RTX 4090", [], {name: report.load(tmp_path, name) for name in "ab"})
    assert text.startswith("# colony on RTX 4090\n")
    assert "| a | MISSED | 12 |\n| b | to do | |\n" in text
    assert "  MISSED speed" in text


@pytest.mark.parametrize(("steps", "shapes"), [(ON_A_CARD, KNOWN), (REHEARSAL, SMALL)])
def test_steps_have_names_of_their_own_and_name_known_shapes(steps, shapes):
    assert len({step.name for step in steps}) == len(steps)
    assert {step.shape for step in steps} - {""} <= set(shapes)


def test_rehearsal_runs_every_part_that_a_card_does():
    assert {step.part for step in REHEARSAL} == {step.part for step in ON_A_CARD}


def test_command_leaves_nothing_running(tmp_path):
    program = "import subprocess; print(subprocess.Popen(['sleep', '600']).pid)"
    status, output = execute([sys.executable, "-c", program], tmp_path / "log", math.inf, math.inf)
    assert status == 0
    with suppress(psutil.NoSuchProcess):
        psutil.Process(int(output)).wait(60)


def test_command_past_its_own_limit_fails_and_one_past_the_deadline_is_left_for_later(tmp_path):
    status, output = execute(["sleep", "600"], tmp_path / "log", 0, math.inf)
    assert status != 0
    assert "stopped" in output
    with pytest.raises(OutOfTime):
        execute(["sleep", "600"], tmp_path / "log", 600, time.monotonic())


def test_card_is_read_from_nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(KitError, match="--cpu"):
        cuda.find_card()
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho 'NVIDIA GeForce RTX 4090, 8.9, 24564, 580.1, GPU-a'"
    )
    (tmp_path / "nvidia-smi").chmod(0o700)
    assert cuda.find_card() == ("NVIDIA GeForce RTX 4090", "89", 24564, "580.1", "GPU-a")

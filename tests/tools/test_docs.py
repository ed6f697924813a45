from tests.test_docs import ROOT, blocks, python

[PROGRAM], [PRINTED] = blocks("docs/guides/tools.md", "python"), blocks("docs/guides/tools.md", "text")


def test_the_example_prints_what_it_says(tmp_path):
    assert python(tmp_path, "-W", "error", "-c", PROGRAM) == PRINTED


def test_mypy_passes_the_example_and_infers_the_answers_type(tmp_path):
    # Under --strict an ignore that is not needed is an error.
    wrong = [
        "tools = [price, refund]; await run_tools(ctx, MODEL, '', tools)",
        "done.value.rely  # type: ignore[attr-defined]",
        "a: int = (await run_tools(ctx, MODEL, '', [price], lane='x')).value  # type: ignore[assignment]",
        "b: list[str] = (await run_tools(ctx, MODEL, '', [price], list[str])).value",
        "await run_tools(ctx, MODEL, '', [price], Resolution, stream=True)  # type: ignore[call-overload]",
    ]
    lines = "".join(f"        {line}\n" for line in wrong)
    (tmp_path / "example.py").write_text(PROGRAM.replace("        print(done.value.reply)\n", lines))
    assert "Success" in python(ROOT, "-m", "mypy", "--strict", str(tmp_path / "example.py"))

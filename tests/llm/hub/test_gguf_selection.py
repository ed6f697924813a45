import pytest

from colony.llm import ModelError
from colony.llm.hub.gguf_selection import choose_gguf

FILES = ["m-Q4_K_M.gguf", "m-F16.gguf", "m-BF16.gguf", "mmproj-F16.gguf", "README.md"]
PARTS = ["big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf"]
EXTRAS = [
    "eagle3-gpt-oss-20b-Q8_0.gguf",
    "gpt-oss-20b-EAGLE3-Q4_K_M.gguf",
    "dflash-m-Q8_0.gguf",
    "dspark/m-Q8_0.gguf",
    "m-DRAFT-0.6B-Q4_K_M.gguf",
    "mtp-m-Q8_0.gguf",
    "MTP/m-Q8_0.gguf",
    "MTP/gemma-4-E2B-it-Q8_0-MTP.gguf",
    "mmproj-m-Q8_0.gguf",
    "m.mmproj-Q8_0.gguf",
    "imatrix_unsloth.gguf",
    "imatrix-m-Q8_0.gguf",
    "m-BF16.imatrix.gguf",
    "lora-m-Q8_0.gguf",
    "ggml-vocab-m.gguf",
]


@pytest.mark.parametrize(
    ("selector", "chosen"),
    [("", FILES[:1]), ("f16", FILES[1:2]), ("m-BF16.gguf", FILES[2:3]), ("Q8_0", PARTS), (PARTS[0], PARTS)],
)
def test_a_selector_picks_one_model(selector, chosen):
    assert choose_gguf(FILES + PARTS + EXTRAS, selector) == chosen


@pytest.mark.parametrize("extra", [*EXTRAS, "m-MTP-Q8_0.gguf", "m-Q8_0-mtp.gguf", "m-Q8_0.imatrix.gguf"])
def test_only_its_own_name_picks_a_file_that_is_no_model(extra):
    files = ["gpt-oss-20b-MXFP4.gguf", extra]
    assert choose_gguf(files, "") == files[:1]
    assert choose_gguf(files, extra) == [extra]
    for quant in "Q8_0", "Q4_K_M", "BF16":
        with pytest.raises(ModelError, match=r"after a colon: gpt-oss-20b-MXFP4\.gguf$"):
            choose_gguf(files, quant)


def test_a_repository_of_extras_has_no_model():
    assert choose_gguf([*EXTRAS, "model.safetensors"], "") == []


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        (["m-9B-MTP-Q4_K_M.gguf"], ["m-9B-MTP-Q8_0.gguf"]),
        (["m-mtp-kl-Q8_0.gguf"], ["mtp-m-mtp-kl-Q4_K_M.gguf"]),
        (["m-Q4_K_M-imatrix.gguf"], ["m-IQ2_M-imatrix.gguf"]),
        (["smtp-explorer-Q4_K_M.gguf"], ["other-Q8_0.gguf"]),
        ([f"gpt-oss-120b-mxfp4-0000{n}-of-00003.gguf" for n in (1, 2, 3)], ["gpt-oss-120b-F16.gguf"]),
        (["m-35B-A3B-MXFP4_MOE.gguf"], ["m-35B-A3B-BF16.gguf"]),
        ([f"Q4_K_M/m-0000{n}-of-00002.gguf" for n in (1, 2)], ["Q8_0/m.gguf"]),
        (["m-Q4_K_M.gguf"], ["m-UD-Q4_K_M.gguf", "m-Q8_0.gguf"]),
        (["m-UD-Q4_K_M.gguf"], ["m-UD-Q4_K_XL.gguf", "m-Q8_0.gguf"]),
        (["m-Q4_0.gguf"], ["m-Q4_0_4_4.gguf", "m-BF16.gguf"]),
        (["m-q4_k_m.gguf"], ["m-q4_k_m-00001-of-00002.gguf", "m-q4_k_m-00002-of-00002.gguf"]),
    ],
)
def test_a_bare_name_picks_the_usual_model(chosen, others):
    assert choose_gguf(chosen + others + EXTRAS, "") == chosen


def test_a_selector_that_picks_none_lists_the_choices():
    with pytest.raises(ModelError, match=r"m-BF16\.gguf, m-F16\.gguf, m-Q4_K_M\.gguf"):
        choose_gguf(FILES, "Q2_K")
    with pytest.raises(ModelError, match="no GGUF model to match"):
        choose_gguf(["model.safetensors"], "Q2_K")


def test_a_model_with_a_part_missing_is_refused():
    with pytest.raises(ModelError, match="1 of the 2 parts"):
        choose_gguf(PARTS[1:], "")

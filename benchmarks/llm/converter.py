"""The converter's peak RAM, and how well its models agree with `tokenizers` and with an ONNX export.

The text is the paragraphs of this checkout's docs and of colony/llm, and a few lines in other scripts.
Needs Linux and onnxruntime. Each model is converted afresh, into a temporary folder.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio
import numpy as np
from huggingface_hub import constants, hf_hub_download
from tokenizers import CompiledTokenizer, Tokenizer, Truncation

from benchmarks.llm.sampling import open_vocabulary
from colony.llm import ModelSpec, open_model

ROOT = Path(__file__).parents[2]
EMBEDDER, ONNX_EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
EMBEDDER_TOKENS = 256
MODELS = [
    "HuggingFaceTB/SmolLM3-3B",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    EMBEDDER,
]
SCRIPTS = [
    "Die Größe der Datei überschreitet das Limit; le café a déjà fermé.",
    "Ổ đĩa đã đầy, không thể ghi tệp.",
    "Диск заполнен, запись невозможна.",
    "Ο δίσκος είναι γεμάτος. ΣΦΑΛΜΑ ΣΥΣΤΗΜΑΤΟΣ",  # noqa: RUF001
    "القرص ممتلئ، ولا يمكن حفظ الملف.",
    "הדיסק מלא ואי אפשר לשמור את הקובץ.",
    "डिस्क भर गई है, फ़ाइल सहेजी नहीं जा सकती।",
    "ดิสก์เต็ม ไม่สามารถบันทึกไฟล์ได้",
    "磁盘已满，无法写入文件。",  # noqa: RUF001
    "ディスクがいっぱいで、ファイルを保存できません。",
    "디스크가 가득 차서 파일을 저장할 수 없습니다.",
    "Backup ✅ restore ❌ 👩‍💻 ½ ≤ x² → 20 °C",
]
# Not ru_maxrss, which a child inherits from the process that starts it.
CONVERT = """
import re, sys
from colony.llm.hub.fetch import cache_entry, fetch
fetch(sys.argv[1])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], cache_entry(sys.argv[1]))
"""


def paragraphs() -> list[str]:
    files = sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("colony/llm/**/*.py")])
    return [text for file in files for text in file.read_text(encoding="utf-8").split("\n\n") if text.strip()]


def convert(name: str, folder: str) -> tuple[Path, float]:
    """Return the converted file, and the peak MiB of the process that wrote it."""
    # XDG_CACHE_HOME moves colony's cache, and would move the downloads too.
    env = os.environ | {"XDG_CACHE_HOME": folder, "HF_HOME": constants.HF_HOME}
    output = subprocess.check_output([sys.executable, "-c", CONVERT, name], env=env, text=True)
    kibibytes, path = output.strip().split(maxsplit=1)
    return Path(path), int(kibibytes) / 1024


def reference_tokenizer(name: str, truncation: Truncation | None = None) -> CompiledTokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, truncation
    return tokenizer.compile()


def compare_tokens(name: str, path: Path, texts: list[str]) -> None:
    reference, differing = reference_tokenizer(name), 0
    with open_vocabulary(path) as vocabulary:
        for text in texts:
            # colony reads a special token that a text spells as plain text, so ask for the same.
            theirs = list(reference.encode(text, add_special_tokens=False, encode_special_tokens=True).ids)
            if (ours := vocabulary.tokenize(text)) != theirs:
                differing += 1
                at = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), -1)
                a, b = ([reference.id_to_token(t) for t in tokens[at:][:4]] for tokens in (ours, theirs))
                print(f"  colony has {a} where tokenizers has {b}")
    print(f"  The tokens differ in {differing} of {len(texts)} paragraphs")


async def compare_vectors(path: Path, texts: list[str]) -> None:
    import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_EXPORT, "onnx/model.onnx"), options)
    reference = reference_tokenizer(EMBEDDER, Truncation(max_length=EMBEDDER_TOKENS))
    async with open_model(ModelSpec(str(path), threads=1)) as model:
        vectors = (await model.embed(texts, trim=True)).value
    cosines = []
    for text, ours in zip(texts, vectors, strict=True):
        ids = np.array([reference.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        theirs = session.run(None, inputs)[0][0].mean(axis=0)
        cosines.append(theirs @ ours / np.linalg.norm(theirs))
    print(f"  The lowest cosine with {ONNX_EXPORT} is {min(cosines):.6f}, in {len(texts)} paragraphs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="Hugging Face models with safetensors")
    options, texts = parser.parse_args(), paragraphs()
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            path, peak = convert(name, folder)
            print(f"{name}\n  Converting it peaks at {peak:.0f} MiB")
            compare_tokens(name, path, [*texts, *SCRIPTS])
            if name == EMBEDDER:
                anyio.run(compare_vectors, path, [*random.Random(0).sample(texts, 88), *SCRIPTS])


if __name__ == "__main__":
    main()

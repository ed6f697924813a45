from contextlib import ExitStack
from pathlib import Path

import llama_cpp
import pytest

from benchmarks.llm.shapes import Shape, write_random
from colony.llm import ModelSpec
from colony.llm.llama.batch import TokenBatch
from colony.llm.llama.context_params import open_cache
from colony.llm.llama.footprint import read_footprint
from colony.llm.llama.scheduler import Chunk
from colony.llm.llama.thread import StopFlag
from colony.llm.llama.weights import open_weights
from colony.llm.spec import Placement


@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
@pytest.mark.parametrize("architecture", ["gemma3", "gpt-oss", "qwen35"])
def test_checkpoint_bytes_is_a_close_upper_bound_on_what_llama_cpp_saves(tmp_path, architecture, kv_type):
    shape = Shape(architecture, 6, heads=8, kv_heads=8, window=100, state=128)
    path = write_random(shape, tmp_path / "model.gguf")
    spec, stop = ModelSpec(str(path), 3, 1024, 1, kv_type=kv_type, checkpoints=2), StopFlag()
    with open_weights(path, Placement(), stop) as weights, ExitStack() as resources:
        context, log = resources.enter_context(open_cache(weights.model, spec, stop, on_gpu=False))
        batch = TokenBatch(context, resources)
        for position in range(0, 300, 100):
            batch.run([Chunk(1, position, [65] * 100, False)])
        saved = llama_cpp.llama_state_seq_get_size_ext(
            context, 1, llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        )
        bound = read_footprint(spec, weights, log, on_gpu=False).checkpoint_bytes
    assert 3 * 2 * saved <= bound <= 3 * 2 * saved * 1.05


@pytest.mark.parametrize(("lanes", "setting"), [(31, "auto"), (32, "enabled")])
def test_many_lanes_beside_layers_in_ram_keep_flash_attention(tiny, lanes, setting):
    spec, stop = ModelSpec(tiny, lanes, 256), StopFlag()
    with (
        open_weights(Path(tiny), Placement(gpu_layers=1), stop, dry=True) as weights,
        open_cache(weights.model, spec, stop, on_gpu=True, cpu_layers=weights.has_cpu_layers) as (_, log),
    ):
        assert log.find(r"flash_attn += (\w+)") == [setting]

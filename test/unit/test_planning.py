"""What each card is given for the 14B model, and what is said when something cannot be had."""

import sys
from dataclasses import replace

import pytest
import torch

from dreamzero_ros import DreamZeroError
from dreamzero_ros.bench.sizes import skeleton
from dreamzero_ros.model import versions
from dreamzero_ros.model.memory import GIB
from dreamzero_ros.runtime import gpu_info, memory_plans, planning
from dreamzero_ros.runtime.attention import SageProbe
from dreamzero_ros.runtime.gpu_info import GpuInfo
from dreamzero_ros.schema.runtime import Runtime

H100 = GpuInfo("H100", (9, 0), int(78.6 * GIB))
A100 = GpuInfo("A100", (8, 0), int(78.7 * GIB))
RTX3090 = GpuInfo("RTX 3090", (8, 6), 23 * GIB)
RTX4090 = GpuInfo("RTX 4090", (8, 9), 22 * GIB)
RTX5090 = GpuInfo("RTX 5090", (12, 0), int(30.9 * GIB))
THOR = GpuInfo("Thor", (11, 0), 118 * GIB, unified=True)
ORIN = GpuInfo("Orin", (8, 7), 58 * GIB, unified=True)
NO_SAGE = SageProbe("it is absent")


@pytest.fixture(scope="module")
def networks():
    return skeleton("14b", torch.bfloat16).networks


@pytest.fixture
def plan(networks, monkeypatch):
    """Plans for described cards. The null GPU's tests show that real ones are read rightly."""

    def make(*given, compiler="", sage=NO_SAGE, host=64, failing=(), **runtime):
        monkeypatch.setattr(
            planning, "matmul_problem", lambda _, __, kind, ___: "fails here" * (kind in failing)
        )
        monkeypatch.setattr(planning, "read_gpu_info", lambda device: given[device.index])
        monkeypatch.setattr(planning, "compiler_problem", lambda *_: compiler)
        monkeypatch.setattr(planning, "probe_sage", lambda *_: sage)
        monkeypatch.setattr(planning, "host_bytes", lambda: host * GIB)
        devices = [torch.device("cuda", index) for index in range(len(given))]
        return planning.make_plan(Runtime(**runtime), networks, (352, 640), devices, 2)

    return make


@pytest.mark.parametrize(
    ("free", "memory"),
    [
        (79, "resident"),
        (47, "offload"),
        (39, "offload+cache8"),
        (31, "offload+int8"),
        (23, "offload+int8+cache8"),
    ],
)
def test_auto_picks_the_least_lossy_plan_that_fits_and_logs_it(plan, free, memory, caplog):
    caplog.set_level("INFO", "dreamzero_ros")
    plan(replace(A100, free=free * GIB)).log()
    assert f"plan: memory {memory}, compile graphs, attention auto;" in caplog.text
    assert ("changes the actions" in caplog.text) == ("8" in memory)


@pytest.mark.parametrize(
    ("card", "usual", "realtime"),
    [
        (H100, "resident", "fp8"),
        (A100, "resident", "w8a8"),
        (RTX3090, "offload+int8+cache8", "offload+w8a8+cache8"),
        (RTX4090, "offload+fp8+cache8", "offload+w8a8+cache8"),
        (RTX5090, "offload+fp8", "offload+nvfp4"),
        (THOR, "resident", "nvfp4"),
        (ORIN, "cache8", "w8a8"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_card_gets_its_plan_with_no_flags_and_in_real_time(plan, card, usual, realtime):
    assert (str(plan(card).memory), plan(card).compile) == (usual, "graphs")
    assert str(plan(card, realtime=True).memory) == realtime


@pytest.mark.parametrize(
    ("card", "failing", "runtime", "memory"),
    [
        (RTX5090, ["fp8"], {}, "offload+int8"),
        (RTX4090, ["fp8"], {}, "offload+int8+cache8"),
        (RTX5090, ["nvfp4"], {"realtime": True}, "offload+w8a8"),
        (H100, ["fp8", "w8a8"], {"realtime": True}, "resident"),
    ],
)
def test_a_format_that_fails_on_the_card_gives_way_to_the_next_plan(
    plan, card, failing, runtime, memory
):
    made = plan(card, failing=failing, **runtime)
    assert str(made.memory) == memory
    assert any(f"fails here. Taking {memory} in its place" in text for text in made.warnings)


def test_lossless_by_name_is_exact_or_refused_with_the_quality_to_use(plan):
    assert plan(replace(H100, free=47 * GIB), lossless=True).summary.name == "offload, exact"
    assert plan(RTX5090).summary.name == "offload+fp8, quantized"
    for card in (RTX4090, RTX5090, ORIN):
        with pytest.raises(DreamZeroError, match=r"has room only for .*; set quality to auto"):
            plan(card, lossless=True)


def test_a_containers_limit_counts_as_the_hosts_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_info, "_MEMORY_LIMIT", tmp_path / "memory.max")
    whole = gpu_info.host_bytes()
    for text, size in (("max\n", whole), ("1048576\n", 1 << 20)):
        (tmp_path / "memory.max").write_text(text)
        assert gpu_info.host_bytes() == size


def test_if_no_plan_fits_it_says_so_with_the_sizes(plan):
    with pytest.raises(
        DreamZeroError, match=r"16.0 GiB free, but resident needs 60.\d GiB.*cache8 needs 21.\d"
    ):
        plan(replace(H100, free=16 * GIB))


def test_a_computer_too_small_for_the_offloaded_weights_is_refused(plan):
    with pytest.raises(DreamZeroError, match=r"19.\d GiB in host memory, but the computer has 16"):
        plan(RTX4090, host=16)


def test_without_a_compiler_it_says_so_and_runs_uncompiled_unless_that_was_asked_for(plan):
    made = plan(RTX4090, compiler="no Triton")
    assert (made.compile, str(made.memory)) == ("none", "offload+int8+cache8")
    assert "(no Triton)" in made.warnings[0]
    assert "slower than bfloat16" in made.warnings[-1]
    assert str(plan(H100, compiler="no Triton", realtime=True).memory) == "resident"
    with pytest.raises(DreamZeroError, match=r"no Triton.*set compile to none"):
        plan(H100, compiler="no Triton", compile="graphs")


def test_without_torchao_realtime_stays_in_16_bits_and_a_small_card_is_told_the_fix(
    plan, monkeypatch
):
    monkeypatch.setattr(memory_plans, "has_torchao", lambda: False)
    made = plan(H100, realtime=True)
    assert str(made.memory) == "resident"
    assert "pip install torchao==" in made.warnings[-1]
    with pytest.raises(DreamZeroError, match="pip install torchao=="):
        plan(RTX4090)


def test_unified_memory_offloads_nothing_and_counts_the_page_cache_as_free(plan, monkeypatch):
    made = plan(ORIN, memory="offload+int8")
    assert str(made.memory) == "int8"
    assert "nothing is offloaded" in made.warnings[0]
    meminfo = "MemTotal: 64000000 kB\nMemFree:  1000000 kB\nMemAvailable:   59000000 kB\n"
    monkeypatch.setattr(gpu_info.Path, "read_text", lambda _: meminfo)
    assert gpu_info._available_host_bytes() == 59_000_000 * 1024


def test_two_cards_share_one_plan_that_fits_both(plan):
    assert str(plan(H100, H100).memory) == "resident"
    assert str(plan(H100, RTX3090).memory) == "offload+int8"
    # The second holds no encoders, so it needs less than the first.
    assert str(plan(H100, replace(H100, free=44 * GIB)).memory) == "resident"
    assert str(plan(replace(H100, free=44 * GIB), H100).memory) == "offload"


def test_video_is_decoded_only_where_that_leaves_the_chunk_its_memory(plan):
    assert plan(RTX4090).sessions_beside_decoding == 0
    assert (plan(H100).sessions, plan(H100).sessions_beside_decoding) == (2, 2)


@pytest.mark.parametrize(
    ("trial", "runtime", "attention", "mode"),
    [
        (SageProbe(), {}, "auto", "graphs"),
        (SageProbe(), {"realtime": True}, "sage", "graphs"),
        (SageProbe(), {"realtime": True, "attention": "flash"}, "flash", "graphs"),
        (SageProbe(slower=True), {"realtime": True}, "auto", "graphs"),
        (SageProbe(slower=True), {"attention": "sage"}, "sage", "graphs"),
        (SageProbe(replays=False), {"realtime": True}, "sage", "blocks"),
        (SageProbe(replays=False), {"realtime": True, "compile": "graphs"}, "auto", "graphs"),
        (SageProbe("it fails"), {"realtime": True}, "auto", "graphs"),
    ],
)
def test_8_bit_attention_is_used_only_as_far_as_its_trial_allows(
    plan, trial, runtime, attention, mode
):
    made = plan(H100, sage=trial, **runtime)
    assert (made.attention, made.compile) == (attention, mode)


@pytest.mark.parametrize(
    ("card", "options", "words"),
    [
        (H100, {"attention": "sage"}, "because it is absent"),
        (
            H100,
            {"attention": "sage", "compile": "graphs", "sage": SageProbe(replays=False)},
            "wrong values in a CUDA graph",
        ),
        (H100, {"memory": "fp8", "failing": ["fp8"]}, "the memory plan fp8 fails here"),
        (RTX4090, {"failing": ["fp8", "int8"]}, "fp8.cache8 fails here; and .*int8.cache8 fails"),
        (RTX5090, {"failing": [None]}, "bfloat16 fails here; .* torch that supports the RTX 5090"),
        (A100, {"memory": "fp8"}, "capability 8.9"),
        (H100, {"memory": "nvfp4"}, "capability 10"),
        (H100, {"memory": "w8a8", "compile": "none"}, "needs compilation"),
    ],
)
def test_what_was_asked_for_and_cannot_work_is_an_error(plan, card, options, words):
    with pytest.raises(DreamZeroError, match=words):
        plan(card, **options)


@pytest.mark.parametrize(
    ("release", "torchao"),
    [
        ("2.6.0", "0.13.0"),
        ("2.9.0a0+145a3a7", "0.15.0"),
        ("2.10.0", "0.16.0"),
        ("2.14.1", "0.18.0"),
    ],
)
def test_a_torchao_that_breaks_this_torch_is_named_with_the_right_one(
    release, torchao, tmp_path, monkeypatch
):
    (tmp_path / "torchao").mkdir()
    (tmp_path / "torchao" / "__init__.py").write_text("from torch import a_later_name")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchao")
    monkeypatch.delitem(sys.modules, "torchao.quantization")
    monkeypatch.setattr(torch, "__version__", release)
    with pytest.raises(DreamZeroError, match=f"a_later_name.*pip install torchao=={torchao}"):
        versions.check_torchao()

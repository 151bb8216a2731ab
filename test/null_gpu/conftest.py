import pytest


@pytest.fixture(autouse=True)
def quicker_compilation(monkeypatch):
    # A test has one core, and each of Inductor's workers would import torch again.
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    # Many kernels differ from another only in their names. Triton then compiles them once.
    monkeypatch.setenv("TORCHINDUCTOR_UNIQUE_KERNEL_NAMES", "0")

import pytest
from support import gpu as emulator

import oarlock as ol


@pytest.fixture(scope="session")
def gpu():
    """The place of a real GPU, or of the emulated one in a process that was started for it."""
    if emulator.IS_EMULATED:
        emulator.install()
    try:
        ol.synchronize("cuda:0")
    except ol.OarlockError as error:
        pytest.skip(f"needs a GPU: {error}")
    return "cuda:0"


@pytest.fixture
def mock(gpu):
    """The emulated driver's counters and switches."""
    if not emulator.IS_EMULATED:
        pytest.skip("looks inside the emulated driver")
    return emulator.install()


@pytest.fixture
def real_gpu(gpu):
    if emulator.IS_EMULATED:
        pytest.skip("needs a real GPU")
    return gpu

import pytest

from sklgp._core import simd


@pytest.fixture(params=simd.available_instruction_sets())
def instruction_set(request):
    """Run a test once for each instruction set that this machine has."""
    before = simd.instruction_set()
    simd.limit_instruction_set(request.param)
    yield request.param
    simd.limit_instruction_set(before)

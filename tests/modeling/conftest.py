import pytest

from tests.modeling.inputs import TF32_BACKENDS


@pytest.fixture
def enable_tf32():
    """Enable TF32 globally, as a user's other code may."""
    previous_values = [backend.fp32_precision for backend in TF32_BACKENDS]
    for backend in TF32_BACKENDS:
        backend.fp32_precision = "tf32"
    yield
    for backend, value in zip(TF32_BACKENDS, previous_values, strict=True):
        backend.fp32_precision = value

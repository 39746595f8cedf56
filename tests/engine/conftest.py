import pytest


@pytest.fixture
def resume_tolerances(device):
    """A resumed run is exact on a CPU. On a GPU, the order of atomic additions varies between any two runs."""
    return {"rtol": 0, "atol": 0} if device == "cpu" else {"rtol": 0.02, "atol": 0.02}

import pytest

from forestcoll_cli.solve.kernels import dispatch as kernels


@pytest.fixture(params=["native", "reference"])
def either_kernels(request, monkeypatch):
    """Runs a test with the native module, and again with its reference implementation."""
    if request.param == "reference":
        monkeypatch.setattr(kernels, "NATIVE", None)
    elif not kernels.NATIVE:
        pytest.skip("the native module was not built")

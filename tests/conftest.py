import pytest

from forestcoll_cli.solve.kernels import dispatch


@pytest.fixture(params=["native", "reference"])
def either_kernels(request, monkeypatch):
    """Runs a test with the native module, and again with its reference implementation."""
    if request.param == "reference":
        monkeypatch.setattr(dispatch, "NATIVE", None)
    elif not dispatch.NATIVE:
        pytest.skip("the native module was not built")

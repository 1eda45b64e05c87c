import json

import pytest

from forestcoll_cli.targets.runtimes import RUNTIMES
from forestcoll_cli.verify.runtime_file import verify_runtime_file


@pytest.fixture
def verify(tmp_path):
    """Verifies a plan, text or bytes, for the runtime of that name or else for all."""

    def run(content, runtime=None, **options):
        if isinstance(content, dict):
            content = json.dumps(content)
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return verify_runtime_file(path, RUNTIMES.get(runtime), name="the-file", **options)

    return run


@pytest.fixture
def passes(verify):
    def run(content, runtime=None, **options):
        verdict = verify(content, runtime, **options)
        assert verdict.findings == ()
        assert verdict.ok and verdict.checked_sizes
        return verdict

    return run


@pytest.fixture
def fails(verify):
    """Expects a finding of some kind that has some words, and returns its message."""

    def run(content, kind, words="", runtime=None, **options):
        verdict = verify(content, runtime, **options)
        assert not verdict.ok
        matches = [f.message for f in verdict.findings if f.kind == kind and words in f.message]
        assert matches, verdict.findings
        return matches[0]

    return run

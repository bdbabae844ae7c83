import pytest

from lazyonnx.infer import operators


@pytest.fixture(autouse=True)
def rules_may_not_fail(monkeypatch):
    """An error in a rule would otherwise pass for a malformed node."""
    monkeypatch.setattr(operators, "MALFORMED", ())

import pytest


@pytest.fixture(autouse=True)
def in_own_folder(monkeypatch, tmp_path):
    """Run each test in an empty folder, where it writes its models."""
    monkeypatch.chdir(tmp_path)

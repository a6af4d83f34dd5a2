"""`enable` changes a process for good, so `test_processes.py` runs each `on_device` file in one of its own."""

import os

import pytest


@pytest.fixture(scope="session")
def enabled():
    import ruda_torch

    return ruda_torch.enable(os.environ.get("RUDA_DEVICE", "cpu"))


@pytest.fixture
def strict(enabled, monkeypatch):
    monkeypatch.setenv("RUDA_STRICT", "1")

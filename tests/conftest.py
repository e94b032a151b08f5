"""Fixtures for the whole suite."""

import gc
from pathlib import Path

import pytest


def pytest_collection_finish():
    """The libraries and the collected tests stay to the end, so the garbage collector need not go over them again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The folder of measured logs, which lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("The measured logs are not here: their licences keep them out of the project.")
    return folder

import pytest


@pytest.fixture
def write(tmp_path):
    """Save text as a file, byte for byte, and return its path."""

    def save(text, name="log.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return save

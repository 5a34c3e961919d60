import pytest


@pytest.fixture(autouse=True, scope="package")
def app_extra():
    for name in ("charset_normalizer", "laspy", "lazrs", "pyarrow", "pypcd4", "pye57", "trimesh"):
        pytest.importorskip(name)


@pytest.fixture
def saved(tmp_path):
    def saved(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved

"""A trained classifier, for the commands to use."""

import pytest

from tests.support.folders import console, pcnn, quick_training, tiny_presets, write_classes  # noqa: F401


@pytest.fixture(scope="package")
def classified(tmp_path_factory):
    pytest.importorskip("accelerate")
    folder = tmp_path_factory.mktemp("classified")
    data = write_classes(folder / "data")
    options = "--epochs", 60, "--batch-size", 28, "--up", "z", "--turn", "any"
    with tiny_presets():
        assert pcnn("train", "classify", data, "--out", folder / "run", *options) == 0
    return folder / "run", data

from tests.support.folders import console, quick_training  # noqa: F401

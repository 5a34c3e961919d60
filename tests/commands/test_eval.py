"""`pcnn eval`."""

import shutil

import pytest

pytestmark = pytest.mark.usefixtures("quick_training")


def test_other_data_is_matched_to_the_run_by_class_name(classified, console, tmp_path):
    run, data = classified
    shutil.copytree(data / "cone" / "test", tmp_path / "one" / "Cone")
    scores = console.json("eval", run, tmp_path / "one")
    assert scores["split"] == "all" and scores["per_class"] == {
        "cone": console.json("eval", run, data)["per_class"]["cone"]
    }
    shutil.copytree(data / "cone" / "test", tmp_path / "one" / "teapot")
    assert "not trained on: teapot" in console.refusal("eval", run, tmp_path / "one")
    assert "no test shapes" in console.refusal("eval", run, tmp_path / "one", "--split", "test")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", lambda text: text.replace(b'"format": 2', b'"format": 3'), "upgrade"),
        ("config.json", lambda text: text.replace(b"ResidualClassifier", b"os.system"), "no classify network"),
        ("config.json", lambda text: text.replace(b"ResidualClassifier", b"PointNet"), "does not fit"),
        ("config.json", lambda text: text[:100], "config.json"),
        ("weights.safetensors", lambda text: text[:-100], "damaged"),
        ("weights.safetensors", lambda text: text[: len(text) // 2].ljust(len(text), b"\0"), "damaged"),
        ("weights.safetensors", lambda text: text[:-9] + bytes([text[-9] ^ 1]) + text[-8:], "damaged"),
        ("shapes.safetensors", lambda text: text[:-100] + bytes(100), "damaged"),
    ],
)
def test_a_damaged_run_is_named(classified, console, tmp_path, name, change, cause):
    run = shutil.copytree(classified[0], tmp_path / "run")
    (run / name).write_bytes(change((run / name).read_bytes()))
    assert cause in console.refusal("eval", run, classified[1])


def test_no_picture_is_replaced_unasked(classified, console, tmp_path):
    run, data = shutil.copytree(classified[0], tmp_path / "run"), classified[1]
    mine, file = run / "confusion.png", data / "cone" / "test" / "0.npy"
    mine.write_text("mine")
    assert "accuracy" in console("eval", run, data) and "--overwrite" in console.messages
    assert "--overwrite" in console.refusal("eval", run, data, "--picture", mine)
    assert "--overwrite" in console.refusal("predict", run, file, "--picture", mine)
    assert mine.read_text() == "mine"
    console("eval", run, data, "--overwrite")
    assert mine.read_bytes().startswith(b"\x89PNG")

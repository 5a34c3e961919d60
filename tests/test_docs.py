"""The docstrings' examples, and the pages' code, links and generated tables."""

import doctest
import inspect
import re
import shutil

import numpy as np
import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import ROOT

MODULES = {"": pcnn, "nn.": pcnn.nn, "models.": pcnn.models, "io.": pcnn.io, "datasets.": pcnn.datasets}
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "bench/results/README.md"]
# A module's own example calls it, and torch calls the other two.
TORCH_METHODS = {"forward", "extra_repr", "reset_parameters"}
# These have no underscore because other files of the package call them. They are not for users.
INTERNAL_METHODS = {
    "Cloud": {"density", "derive", "distinct", "geometry", "grid_offsets", "rows", "scalar", "unchecked"},
    "SceneSegmenter": {"neighbourhoods"},
    "Shapes": {"arrays"},
}


def public_callables():
    for prefix, module in MODULES.items():
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value):
                yield pytest.param(module, value, id=prefix + name)
            if inspect.isclass(value):
                for method in public_methods(value):
                    yield pytest.param(module, getattr(value, method), id=f"{prefix}{name}.{method}")


def public_methods(cls):
    hidden = TORCH_METHODS | INTERNAL_METHODS.get(cls.__name__, set())
    methods = [name for name, value in vars(cls).items() if inspect.isroutine(value)]
    return [name for name in methods if not name.startswith("_") and name not in hidden]


def names_of(module):
    return {name: getattr(module, name) for name in module.__all__}


@pytest.mark.filterwarnings("ignore:run is unfinished")
@pytest.mark.parametrize(("module", "value"), list(public_callables()))
def test_each_public_name_has_an_example_that_runs(module, value, tmp_path, monkeypatch):
    """An example sees only public names, and a folder that holds a trained classifier's `run`."""
    shutil.copytree(ROOT / "tests/runs/format2/classify", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    np.random.seed(0)
    names = {"np": np, "torch": torch, "io": pcnn.io, "datasets": pcnn.datasets} | names_of(pcnn) | names_of(module)
    examples = doctest.DocTestParser().get_doctest(value.__doc__ or "", names, value.__qualname__, None, None)
    assert examples.examples, "its docstring needs an example"
    assert not doctest.DocTestRunner(verbose=False).run(examples).failed


def test_the_reference_names_everything_public():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    public = [
        prefix + name
        for prefix, module in MODULES.items()
        for name, value in names_of(module).items()
        if callable(value)
    ]
    assert [name for name in public if not re.search(rf"`{re.escape(name)}[`(]", text)] == []


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("method", "api", "scene-networks", "pytorch", "normals", "surfaces")),
    ],
)
def test_code_in_the_docs_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    assert blocks
    exec("\n".join(blocks), {})


def prose(page):
    """Without fenced and indented code."""
    return re.sub(r"(?s:```.*?```)|\n\n(    .*\n)+", "\n", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall("^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_generated_tables_match_the_kept_results():
    pytest.importorskip("matplotlib")
    from bench import report

    stale = [page.name for page, text in report.pages().items() if page.read_text(encoding="utf-8") != text]
    assert not stale, "run python -m bench.report"

"""Keep a benchmark run in bench/results, and rewrite the tables there and the marked sections of the docs.

python -m bench.report [PYTEST_BENCHMARK_JSON]
"""

import json
import re
import statistics
import sys
import tomllib
from pathlib import Path

from matplotlib.figure import Figure

from bench import recipe_report

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench" / "results"
RELEASE = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
DEVICES = {"cpu": "on the CPU", "avx2": "with AVX2 only", "cuda": "on a GPU"}
# Each group of tables has its own results file, which a run replaces only if it measured some of that group.
GROUPS = {
    "layers": {
        "layers": "One layer, forward and backward",
        "layers, TF32": "The same with TF32",
        "layers, in graphs": "The same in CUDA graphs, without TF32",
        "drawn": "The same at sizes drawn at random",
        "narrow": "Narrow layers, on generated shapes and on scans thinned to voxels",
        "scaling": "From 100,000 points to a million",
        "scene": "The scene network",
        "forward": "One layer, forward",
        "classifier": "A training step of the classifier",
        "farthest points": "Farthest points, a quarter of each cloud",
        "networks": "The networks",
        "operators": "Each operator at 32 channels",
    },
    "files": {"reading": "Reading a file", "writing": "Writing a file", "data sets": "Loading a data set"},
    "training": {"steps": "A training step", "predicting": "Predicting from Python", "commands": "Whole commands"},
    "normals": {"normals": None, "normals at scale": "From 100,000 points to a million"},
    "surfaces": {"surfaces": None, "surfaces alone": "Without a peer"},
}
# The groups in bench/results/README.md. Normals and surfaces have marked sections in their own pages.
HEADINGS = {"layers": "Layers", "files": "Files", "training": "Training and predicting"}
SUMMARISED = {
    "layers": "the five layers below",
    "drawn": "layers of sizes drawn at random",
    "narrow": "layers of 8 to 32 channels, on up to a million points",
    "classifier": "a training step of the paper's classifier",
    "farthest points": "farthest points, against fpsample",
}


def keep(path):
    run = json.loads(Path(path).read_text())
    machine = run["machine_info"]["pcnn"] | {"date": run["datetime"][:10], "release": RELEASE}
    rows = [
        entry["extra_info"]
        | {key: round(entry["stats"][key] * 1e3, 3) for key in ("median", "min", "max")}
        | {"rounds": entry["stats"]["rounds"]}
        for entry in run["benchmarks"]
    ]
    for group, tables in GROUPS.items():
        if lines := ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows if row["table"] in tables):
            text = f'{{"machine": {json.dumps(machine)},\n"milliseconds": [\n{lines}\n]}}\n'
            (RESULTS / f"{group}_{machine['device']}.json").write_text(text, encoding="utf-8")


def kept(group, device):
    path = RESULTS / f"{group}_{device}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def markdown(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def grouped(results, table):
    rows = {}
    for entry in results["milliseconds"]:
        if entry["table"] == table:
            rows.setdefault(entry["row"], {})[entry["column"]] = entry
    return rows


def cell(entry):
    if entry is None:
        return "–"
    time = (
        f"{entry['median']:,.0f}"
        if entry["median"] >= 20
        else f"{entry['median']:.2g}"
        if entry["median"] < 1
        else f"{entry['median']:.1f}"
    )
    megabytes = (entry["peak_bytes"] or 0) / 1e6
    return f"{time} ({megabytes:,.0f})" if megabytes >= 1 and entry["column"] != "floor" else time


def is_peer(column):
    return not column.startswith(("ours", "floor"))


def fastest_peer(row):
    return min((entry for column, entry in row.items() if is_peer(column)), key=lambda entry: entry["median"])


def speed_up(row):
    return fastest_peer(row)["median"] / row["ours"]["median"]


def timing_table(rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[name, *(cell(row.get(column)) for column in columns)] for name, row in rows.items()]
    if not all("ours" in row and any(map(is_peer, row)) for row in rows.values()):
        return markdown(["", *columns], lines)
    lines = [[*line, f"**{speed_up(row):.2f}×**"] for line, row in zip(lines, rows.values(), strict=True)]

    def mean(column):
        ratios = [row[column]["median"] / row["ours"]["median"] for row in rows.values() if column in row]
        return f"{statistics.geometric_mean(ratios):.2f}×" if is_peer(column) else ""

    overall = statistics.geometric_mean(map(speed_up, rows.values()))
    if len(rows) > 1:
        lines.append(["geometric mean of the lead", *map(mean, columns), f"**{overall:.2f}×**"])
    return markdown(["", *columns, "lead over the fastest"], lines)


def plot(rows, machine):
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots()
    columns = [column for column in dict.fromkeys(c for row in rows.values() for c in row) if column != "floor"]
    for index, column in enumerate(columns):
        places = [
            place + (index - len(columns) / 2 + 0.5) * 0.8 / len(columns)
            for place, row in enumerate(rows.values())
            if column in row
        ]
        axes.bar(
            places, [row[column]["median"] for row in rows.values() if column in row], 0.8 / len(columns), label=column
        )
    axes.set(
        yscale="log",
        ylim=(min(row["ours"]["median"] for row in rows.values()) / 4, None),
        ylabel="ms, forward and backward",
        title=machine["hardware"],
    )
    axes.set_xticks(range(len(rows)), list(rows))
    figure.legend(loc="outside lower center", ncols=len(columns), frameon=False)
    figure.savefig(RESULTS / f"layers_{machine['device']}.png", dpi=100)


def provenance(machine):
    release = machine.get("release")
    subject = f"Version {release}, measured" if release else "Measured"
    if release and release != RELEASE:
        subject = f"**Version {release}, not the current one**, measured"
    return f"{subject} on {machine['date']} on {machine['hardware']}"


def measured(group, device):
    results = kept(group, device)
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [f"{provenance(machine)}, with {versions}. Cells are milliseconds, with peak megabytes in brackets."]
    if grouped(results, "layers"):
        parts[0] += f" Clouds of up to 1,024 points are {machine['shapes']}."
        parts.append(f"![Times for one layer](layers_{device}.png)")
    for table, title in GROUPS[group].items():
        if rows := grouped(results, table):
            parts += [f"### {title}", timing_table(rows)] if title else [timing_table(rows)]
    return "\n\n".join(parts)


def lead(rows):
    leads = [speed_up(row) for row in rows.values()]
    if not leads:
        return "–"
    spread = f" ({min(leads):.1f} to {max(leads):.1f})" if len(leads) > 1 else ""
    return f"**{statistics.geometric_mean(leads):.1f}×**{spread}"


def summary():
    native, avx2 = kept("layers", "cpu"), kept("layers", "avx2")
    leads = [[name, lead(grouped(native, table)), lead(grouped(avx2, table))] for table, name in SUMMARISED.items()]
    layers = []
    for table in ("layers", "scaling"):
        for name, row in grouped(native, table).items():
            cells = []
            for each in (row, grouped(avx2, table)[name]):
                cells += [cell(each["ours"]), cell(fastest_peer(each) if any(map(is_peer, each)) else None)]
            layers.append([name, *cells])
    return "\n\n".join(
        [
            markdown(["lead over the fastest peer: geometric mean (range)", "AVX-512", "AVX2"], leads),
            "A layer's forward and backward pass, in milliseconds, with peak megabytes in brackets:",
            markdown(["clouds × points, channels", "ours, AVX-512", "best peer", "ours, AVX2", "best peer"], layers),
            f"AVX-512: {provenance(native['machine'])}. AVX2: {provenance(avx2['machine'])}.",
        ]
    )


def counted():
    counts = json.loads((RESULTS / "counts.json").read_text())
    clouds = {}
    for row in counts["pairs"]:
        clouds.setdefault(row["cloud"], {})[row["target"]] = row
    pairs = [
        [
            name,
            f"{first['needed'] / first['points'] / 27:.0f}",
            f"{first['evaluated'] / first['needed']:.1f}",
            f"{other['evaluated'] / other['needed']:.1f}",
            f"{first['evaluated'] / 1e6:,.0f}",
            f"{first['box_tests'] / 1e6:.2f}",
        ]
        for name, (first, other) in ((name, targets.values()) for name, targets in clouds.items())
    ]
    loops = [
        [
            row["case"],
            f"`{row['kernel']}`",
            sum(row["loop"].values()),
            row["loop"]["MUFU"],
            row["loop"].get("STS", 0),
            row["registers"],
            row["shared"],
        ]
        for row in counts["loops"]
    ]
    launches = [[name, *step.values()] for name, step in counts["launches"].items()]
    return "\n\n".join(
        [
            "### Gaussians evaluated in the forward pass",
            markdown(
                [
                    "cloud",
                    "needed for each query and tap",
                    "evaluated ÷ needed, sm_90",
                    "the same, other NVIDIA",
                    "evaluated, sm_90 (millions)",
                    "box tests, sm_90 (millions)",
                ],
                pairs,
            ),
            f"### Inner loops for sm_90, by Triton {counts['triton']}",
            "For each thread, in the order that a forward and backward pass first launches them.",
            markdown(
                ["layer", "kernel", "instructions", "exponentials", "shared stores", "registers", "shared bytes"], loops
            ),
            "### Launches for sm_90",
            "A forward and backward pass on a dense batch, or a whole step of the command on its packed one.",
            markdown(["", *next(iter(counts["launches"].values()))], launches),
            "### Serial steps to choose a quarter of a sphere's points",
            markdown(["points", "steps"], [[name, f"{steps:,}"] for name, steps in counts["farthest points"].items()]),
            "### Host time, with launches that do nothing",
            markdown(["forward and backward", "ms"], [[name, f"{ms:.2f}"] for name, ms in counts["host"].items()]),
        ]
    )


def all_tables():
    parts = [
        "# Benchmark results",
        "`python -m bench.report` writes this page from the JSON files beside it, which have each time's range and "
        "round count. [Performance](../../docs/performance.md#method) gives the method and the peers.",
    ]
    for group, heading in HEADINGS.items():
        for device, place in DEVICES.items():
            if kept(group, device):
                parts += [f"## {heading}, {place}", measured(group, device)]
    return "\n\n".join([*parts, "## Counts for the Triton kernels", counted()]) + "\n"


def with_sections(text):
    """Fills `<!-- GROUP DEVICE -->` and the sections named here, each up to its `<!-- end -->`."""
    named = {
        "summary": summary,
        "recipes": lambda: markdown(*recipe_report.recipes_table()),
        "sampling": lambda: markdown(*recipe_report.sampling_table()),
    }

    def section(found):
        body = named[found[1]]() if found[1] in named else measured(*found[1].split())
        return f"<!-- {found[1]} -->\n{body}\n<!-- end -->"

    return re.sub("<!-- ([a-z0-9 ]+) -->\n.*?<!-- end -->", section, text, flags=re.S)


def pages():
    """What each page should hold."""
    docs = {page: with_sections(page.read_text(encoding="utf-8")) for page in (ROOT / "docs").glob("*.md")}
    return docs | {RESULTS / "README.md": all_tables()}


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        keep(argument)
    for device in DEVICES:
        if (results := kept("layers", device)) and (layers := grouped(results, "layers")):
            plot(layers, results["machine"])
    recipe_report.plot(ROOT / "docs" / "images" / "sampling.png")
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")

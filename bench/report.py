"""Keep a benchmark run in bench/results, and rewrite the docs' tables and plot from there.

python -m bench.report [PYTEST_BENCHMARK_JSON]
"""

import json
import re
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
# Each group of tables has its own results file, which a run replaces only if it measured some of that group.
GROUPS = {
    "layers": {
        "layers": "One layer, forward and backward",
        "layers, TF32": "The same with TF32",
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
    "normals": {"normals": None},
}


def keep(path):
    run = json.loads(Path(path).read_text())
    machine = run["machine_info"]["pcnn"] | {"date": run["datetime"][:10]}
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


def speed_up(row):
    return min(entry["median"] for column, entry in row.items() if is_peer(column)) / row["ours"]["median"]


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
    figure.savefig(DOCS / "images" / f"layers_{machine['device']}.png", dpi=100)


def measured(group, device):
    path = RESULTS / f"{group}_{device}.json"
    if not path.exists():
        return "Nothing has been measured on this kind of device."
    results = json.loads(path.read_text(encoding="utf-8"))
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        f"Measured on {machine['date']} on {machine['hardware']}, with {versions}. "
        "Cells are milliseconds, with peak megabytes in brackets."
    ]
    if layers := grouped(results, "layers"):
        plot(layers, machine)
        parts[0] += f" Clouds of up to 1,024 points are {machine['shapes']}."
        parts.append(f"![Times for one layer](images/layers_{device}.png)")
    for table, title in GROUPS[group].items():
        if rows := grouped(results, table):
            parts += [f"### {title}", timing_table(rows)] if title else [timing_table(rows)]
    return "\n\n".join(parts)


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


def section(name):
    return counted() if name == "counts" else measured(*name.split())


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        keep(argument)
    for page in (DOCS / "performance.md", DOCS / "results.md"):
        text = re.sub(
            "<!-- ([a-z0-9 ]+) -->\n.*?<!-- end -->",
            lambda found: f"<!-- {found[1]} -->\n{section(found[1])}\n<!-- end -->",
            page.read_text(encoding="utf-8"),
            flags=re.S,
        )
        page.write_text(text, encoding="utf-8")

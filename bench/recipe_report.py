"""The tables and the plot of docs/results.md, from the runs of `bench/recipes.py` on ModelNet40."""

import json
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

KEPT = Path(__file__).parent / "results" / "recipes.jsonl"
COUNTS, RATIOS, UNEVEN_COUNTS = (1024, 768, 512, 384, 256, 128, 64), (1, 10, 100, 1000, 10_000), (512, 256)
TRIALS = [(count, 1) for count in COUNTS] + [(count, ratio) for count in UNEVEN_COUNTS for ratio in RATIOS[1:]]
CURVES = {  # each with its colour and line
    "residual+even+scaled": ("residual, density weights", "C0-"),
    "residual+even+scaled+unweighted": ("residual, uniform weights", "C0--"),
    "paper+even": ("paper's, density weights", "C1-"),
    "paper+even+unweighted": ("paper's, uniform weights", "C1--"),
    "pointnet+even": ("PointNet", "C2:"),
}


def accuracies():
    """For each variant and length, and each trial, the seeds' percentages. A later run replaces its like."""
    runs = defaultdict(lambda: defaultdict(dict))
    for line in map(json.loads, KEPT.read_text().splitlines()):
        for each in line["scores"] if line["data"] == "modelnet40" else ():
            seeds = runs[line["variant"], line["epochs"]][each["points"], each["uneven"]]
            seeds[line["seed"]] = 100 * each["right"] / line["shapes"]
    return {recipe: {trial: list(seeds.values()) for trial, seeds in trials.items()} for recipe, trials in runs.items()}


def _cell(seeds):
    spread = f" ({min(seeds):.1f} to {max(seeds):.1f})" if len(seeds) > 1 else ""
    return f"{statistics.mean(seeds):.1f}{spread}"


def recipes_table():
    runs = [(recipe, trials) for recipe, trials in accuracies().items() if recipe[0] not in CURVES]
    runs.sort(key=lambda run: (run[0][1], -statistics.mean(run[1][1024, 1])))
    rows = [
        [f"`{variant}`", epochs, len(trials[1024, 1]), *(_cell(trials[count, 1]) for count in (1024, 256, 128))]
        for (variant, epochs), trials in runs
    ]
    return ["variant", "epochs", "seeds", "1,024 points", "256", "128"], rows


def _curves():
    by_variant = {variant: trials for (variant, _), trials in accuracies().items()}
    return [(*look, by_variant[variant]) for variant, look in CURVES.items()]


def sampling_table():
    shown = [(1024, 1), (512, 1), (256, 1), (128, 1), (512, 100)]
    rows = [[name, *(_cell(trials[trial]) for trial in shown)] for name, _, trials in _curves()]
    return ["network", "1,024 points", "512", "256", "128", "512, unevenness 100"], rows


def plot(path):
    """Means over the seeds, in bands from the worst to the best."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = [(COUNTS, [(count, 1) for count in COUNTS], "points, evenly drawn")]
    panels += [(RATIOS, [(n, ratio) for ratio in RATIOS], f"unevenness, at {n} points") for n in UNEVEN_COUNTS]
    for axes, (places, shown, label) in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        for name, style, trials in _curves():
            mean, least, most = ([find(trials[trial]) for trial in shown] for find in (statistics.mean, min, max))
            axes.plot(places, mean, style, marker=".", label=name)
            axes.fill_between(places, least, most, color=style[:2], alpha=0.15, linewidth=0)
        axes.set(xscale="log", xlabel=label)
        ticks = [place for place in places if place not in (768, 384)]  # which would crowd the rest
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.minorticks_off()
        axes.grid(alpha=0.2)
    first = figure.axes[0]
    first.invert_xaxis()
    first.set_ylabel("validation accuracy, %")
    figure.legend(*first.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    figure.savefig(path, dpi=100)

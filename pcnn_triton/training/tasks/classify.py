"""One class for each shape."""

import dataclasses
import math
import threading
import zlib
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from torch import Tensor, nn

from pcnn_triton import models
from pcnn_triton.datasets import Shapes
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.errors import InputError
from pcnn_triton.training import pictures
from pcnn_triton.training.augmentation import Augmentation, random_maps
from pcnn_triton.training.config import Options, Schedule
from pcnn_triton.training.shapes.batches import Batch, transformed
from pcnn_triton.training.shapes.calibration import ENOUGH_HELD_OUT, Calibration, Judged, Verdict
from pcnn_triton.training.shapes.config import ShapeConfig, ShapePreset
from pcnn_triton.training.shapes.questions import Question, Record, Trial, groups
from pcnn_triton.training.shapes.task import Example, ShapeTask
from pcnn_triton.training.shapes.transfer import NamedAxis
from pcnn_triton.training.task import Prediction, Report, Scores, table

_MOST_REFERENCES = 4096
_LISTED_WRONG = 20
_POSE_GAP = 0.1  # of accuracy, from which `eval` explains it
_Z = 1.96  # for 95%
_AUGMENTATION = Augmentation("mirror", stretch=1.2, noise=0.02, uneven=10, thinned=0.375, thinning=8)
_SCHEDULE = Schedule(60, learning_rate=4e-3, optimiser="muon", weight_decay=0.1, label_smoothing=0.2)
_PAPER_SCHEDULE = Schedule(40, label_smoothing=0.2)
_RESIDUAL = {
    "levels": [256, 96, 32],
    "widths": [64, 160, 320],
    "depths": [0, 2, 1],
    "summaries": 2,
    "resolution": 512,
    "tolerance": 1e-2,  # pairs below this are lost in rounding and sampling noise, and dropping them halves the time
}
_NARROW = _RESIDUAL | {"depths": [0, 3, 2], "convolution": "narrow", "skipping": 0.1}
_BEST = ShapePreset(models.ResidualClassifier, _RESIDUAL, _SCHEDULE, _AUGMENTATION, least_unturned_steps=100)


class Classify(ShapeTask):
    name = "classify"
    clouds = 4
    curves = ("accuracy", "class_accuracy")
    needs_proportions = True
    can_replay = True
    usual_picture = "confusion.png"
    presets = MappingProxyType(
        {
            "residual": _BEST,
            "narrow": dataclasses.replace(_BEST, options=_NARROW),
            "paper": ShapePreset(models.Classifier, {"tolerance": 1e-2}, _PAPER_SCHEDULE, _AUGMENTATION),
            "uniform": dataclasses.replace(_BEST, options=_RESIDUAL | {"extension": "uniform"}),
            "pointnet": dataclasses.replace(_BEST, network=models.PointNet, options={}, least_unturned_steps=None),
        }
    )
    calibration: Calibration | None = None

    @classmethod
    def completed(cls, config: ShapeConfig, training: Shapes, choices: Any, start: ShapeConfig | None) -> ShapeConfig:
        if len(np.unique(training.labels)) < 2:
            advice = "put each class in a folder of its own"
            raise InputError(f"{config.source.path} has training shapes of only one class; {advice}")
        return config

    def sizes(self) -> tuple[int, ...]:
        return (len(self.config.classes),)

    def named_axes(self) -> dict[str, NamedAxis]:
        return dict.fromkeys(("head.weight", "head.bias"), NamedAxis(0, self.config.folded_classes))

    def read_model(self) -> tuple[nn.Module, dict[str, Any]]:
        model, progress = super().read_model()
        self.calibration = Calibration.read(self.folder, model)
        return model, progress

    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        return batch.through(model).float()

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(outputs, batch.labels, label_smoothing=self.config.schedule.label_smoothing)

    def tally(self, ballots: np.ndarray, question: Question) -> np.ndarray:
        return ballots.mean(0)

    def vote(self, model: nn.Module, questions: list[Question], votes: int, seed: int) -> tuple[list, Tensor, Batch]:
        pooled: dict[int, Tensor] = {}  # by thread, since several may share the model

        def keep_first(_: nn.Module, inputs: tuple[Tensor]) -> None:
            pooled.setdefault(threading.get_ident(), inputs[0])

        with model.get_submodule("hidden").register_forward_pre_hook(keep_first):
            shares, outputs, batch = super().vote(model, questions, votes, seed)
        features = pooled[threading.get_ident()].float().cpu()
        by_shape = features.split([len(question.batch.sizes) for question in questions])
        return list(map(Verdict, shares, by_shape)), outputs, batch

    def calibrate(self, model: nn.Module, training: Shapes, validation: Shapes | None, report: Report) -> None:
        if Calibration.read(self.folder, model):
            return
        training = training.select(_evenly_by_class(training.labels, _MOST_REFERENCES))
        shapes = [(each, index) for each in filter(None, (training, validation)) for index in range(len(each))]
        trial, judged = Trial(self.config.preprocessing.points), Judged()
        for group in groups(self.ask(trial.draw(*shape)) for shape in shapes):
            judged += [(verdict, record["label"]) for verdict, record in self.results(model, group)]
            report.progress(len(judged), len(shapes))
        held_out = judged[len(training) :]
        Calibration.fit(judged[: len(training)], held_out).write(self.folder, model)
        if len(held_out) < ENOUGH_HELD_OUT:
            rough = "probabilities and the unfamiliar flag are only roughly calibrated"
            report.note(f"With {len(held_out)} of the shapes held out (--validation), {rough}.")

    def check_prediction(self, options: Options, report: Report) -> None:
        super().check_prediction(options, report)
        if not self.calibration:
            report.note("This run has no calibration, so it flags no unfamiliar shapes; pcnn train --resume adds one.")

    def prediction(self, answer: Verdict) -> Prediction:
        if self.calibration:
            shares, unfamiliar = self.calibration.probabilities(answer), self.calibration.is_unfamiliar(answer)
        else:  # label smoothing teaches the network (1 - ε)p + ε/K, which this inverts
            excess = (answer.shares.astype(float) - self.config.schedule.label_smoothing / len(answer.shares)).clip(0)
            shares, unfamiliar = excess / excess.sum(), None
        ranked = {self.config.classes[k]: float(shares[k]) for k in np.argsort(-answer.shares, kind="stable")}
        return Prediction(next(iter(ranked)), ranked, unfamiliar=unfamiliar)

    def record(self, answer: Verdict, shape: Shape) -> Record:
        return {"label": shape.label, "answer": int(answer.shares.argmax())}

    def examine(self, model: nn.Module, questions: list[Question], votes: int, seed: int) -> list[Any]:
        results = self.results(model, questions, votes, seed)
        rotated = self.results(model, [_rotated(question, seed) for question in questions], votes, seed)
        for (verdict, record), (_, other) in zip(results, rotated, strict=True):
            found = self.prediction(verdict)
            assert found.probabilities
            record |= {"rotated": other["answer"], "unfamiliar": found.unfamiliar}
            record["probability"] = max(found.probabilities.values())
        return results

    def findings(self, records: list[Record], origins: list[dict[str, str | int]]) -> Scores:
        classes, wrong = self.config.classes, list[dict[str, Any]]()
        for record, origin in zip(records, origins, strict=True):
            if record["answer"] != record["label"]:
                names = {"truth": classes[record["label"]], "label": classes[record["answer"]]}
                wrong.append(origin | names | {name: record[name] for name in ("probability", "unfamiliar")})
        return {
            "accuracy_interval": _wilson_interval(len(records) - len(wrong), len(records)),
            "rotated_accuracy": float(np.mean([record["rotated"] == record["label"] for record in records])),
            "confidence": float(np.mean([record["probability"] for record in records])),
            "unfamiliar": float(np.mean([record["unfamiliar"] for record in records])) if self.calibration else None,
            "wrong": sorted(wrong, key=lambda entry: -entry["probability"]),
        }

    def scores(self, records: list[Record], published: str | None) -> Scores:
        classes = self.config.classes
        confusion = np.zeros((len(classes), len(classes)), np.int64)
        for record in records:
            confusion[record["label"], record["answer"]] += 1
        per_class = {classes[k]: float(row[k] / row.sum()) for k, row in enumerate(confusion) if row.any()}
        return {
            "accuracy": float(confusion.trace() / confusion.sum()),
            "class_accuracy": float(np.mean(list(per_class.values()))),
            "per_class": per_class,
            "classes": list(classes),
            "confusion": confusion.tolist(),
        }

    def text(self, scores: Scores, published: str | None) -> str:
        names = "accuracy", "class_accuracy", "rotated_accuracy", "confidence", "unfamiliar"
        totals = {name.replace("_", " "): scores[name] for name in names if scores[name] is not None}
        lines = table(totals, scores["per_class"]).splitlines()
        lines[0] += " (95% interval: {:.1%} to {:.1%})".format(*scores["accuracy_interval"])
        if scores["accuracy"] - scores["rotated_accuracy"] >= _POSE_GAP and self.config.augmentation.turn != "any":
            lines += ["", "The answers depend on the pose. If your shapes may lie any way, train with --turn any."]
        if wrong := scores["wrong"]:
            some = f", the {_LISTED_WRONG} surest (--json has all)" if len(wrong) > _LISTED_WRONG else ""
            lines += ["", f"{len(wrong):,} wrong{some}:", *map(_wrong_line, wrong[:_LISTED_WRONG])]
        return "\n".join(lines)

    def draw_scores(self, path: Path, scores: Scores, examples: list[Example], up: str | None) -> None:
        pictures.draw_confusion(path, np.array(scores["confusion"]), scores["classes"])


def _evenly_by_class(labels: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` shapes. Only the largest classes lose any."""
    ranks = np.empty_like(labels)
    for label in np.unique(labels):
        ranks[labels == label] = np.arange(np.count_nonzero(labels == label))
    return ranks.argsort(kind="stable")[:count]


def _rotated(question: Question, seed: int) -> Question:
    """At random, but by a rotation that depends only on the seed and the shape."""
    batch = question.batch
    random = np.random.default_rng([seed, zlib.crc32(batch.points.numpy().data)])
    rotation = random_maps(1, Augmentation("any"), None, random)
    return question._replace(batch=transformed(batch, rotation.expand(len(batch.sizes), 3, 3)))


def _wilson_interval(right: int, count: int) -> list[float]:
    centre, reach = right + _Z**2 / 2, _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4)
    return [min(max((centre + side * reach) / (count + _Z**2), 0.0), 1.0) for side in (-1, 1)]


def _wrong_line(entry: dict[str, Any]) -> str:
    place = entry["file"] + (f", shape {entry['index']}" if "index" in entry else "")
    answer = Prediction(probabilities={entry["label"]: entry["probability"]}, unfamiliar=entry["unfamiliar"])
    return f"  {place} ({entry['truth']}): {answer.likeliest(1)}"

"""Classes, each of which is one or more of the codes in a label column."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pcnn_triton.errors import InputError

IGNORED = -1
_MOST = 256
_CLASS = re.compile(r"([^=]*\S)\s*=\s*(\d{1,9}(?:\s*,\s*\d{1,9})*),?")


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    codes: tuple[tuple[int, ...], ...]  # an answer is written as its class's first

    def __post_init__(self) -> None:
        if not 2 <= len(self.names) <= _MOST:
            raise InputError(
                f"there must be from 2 to {_MOST} classes, not {len(self.names):,}: see --label and --classes"
            )

    @staticmethod
    def parse(words: Sequence[str]) -> "Classes":
        """From words such as `vegetation=3,4,5`."""
        classes: dict[str, tuple[int, ...]] = {}
        for word in words:
            if not (match := _CLASS.fullmatch(word.strip())):
                raise InputError(f"--classes takes names and codes, as in ground=2 vegetation=3,4,5, not {word!r}")
            name, codes = match[1], tuple(dict.fromkeys(map(int, match[2].split(","))))
            if name in classes:
                raise InputError(f"--classes names {name} twice; give all its codes at once, as in {name}=3,4,5")
            if shared := set(codes).intersection(code for others in classes.values() for code in others):
                raise InputError(f"--classes puts code {min(shared)} in two classes")
            classes[name] = codes
        return Classes(tuple(classes), tuple(classes.values()))

    @staticmethod
    def one_for_each(codes: Iterable[int]) -> "Classes":
        """A negative code is no label."""
        ordered = sorted(code for code in set(codes) if code >= 0)
        return Classes(tuple(map(str, ordered)), tuple((code,) for code in ordered))

    def __len__(self) -> int:
        return len(self.names)

    def of(self, codes: np.ndarray) -> np.ndarray:
        """Each code's class, or `IGNORED`."""
        known, classes = np.array(sorted((code, at) for at, own in enumerate(self.codes) for code in own)).T
        places = np.searchsorted(known, codes).clip(max=len(known) - 1)
        return np.where(known[places] == codes, classes[places], IGNORED)

    def totals(self, counts: Mapping[int, int]) -> np.ndarray:
        """Each class's points, from each code's."""
        return np.array([sum(counts.get(code, 0) for code in codes) for codes in self.codes])

    def first_codes(self) -> np.ndarray:
        return np.array([codes[0] for codes in self.codes])

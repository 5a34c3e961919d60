"""Generated airborne surveys: rolling ground, with houses and trees."""

import numpy as np

from pcnn_triton import io

CLASSES = ("ground=2", "vegetation=5,3", "_house $x^$=6")  # users' names must stay text
CORNER = np.array([652_000.0, 6_861_000.0, 40.0])


def survey(seed, side=40.0, density=4.0, corner=CORNER):
    random = np.random.default_rng(seed)
    count = int(density * side**2)
    x, y = random.uniform(0, side, (2, count))
    z, codes = np.sin(x / 9) + np.cos(y / 7), np.full(count, 2, np.uint8)
    for index, (a, b) in enumerate(random.uniform(0, side, (int(side**2 / 150), 2))):
        if index % 2:
            inside = (codes == 2) & (abs(x - a) < 4) & (abs(y - b) < 3)
            z[inside], codes[inside] = 7 - abs(y[inside] - b) / 2, 6
        else:
            inside = (codes == 2) & (np.hypot(x - a, y - b) < 4) & (random.random(count) < 0.8)
            z[inside], codes[inside] = (
                z[inside] + random.uniform(2, 9, inside.sum()),
                random.choice([3, 5], inside.sum()),
            )
    returns = np.where(np.isin(codes, (3, 5)), random.integers(1, 4, count), 1).astype(np.uint8)
    codes[random.random(count) < 0.01] = 1
    columns = {
        "intensity": (900 / returns + random.uniform(0, 400, count)).astype(np.uint16),
        "return_number": np.ones(count, np.uint8),
        "number_of_returns": returns,
        "classification": codes,
    }
    return io.PointFile((np.column_stack([x, y, z]) + corner).round(2), columns)


def write_surveys(folder, names=("train/a.laz", "train/b.las", "test/c.laz")):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        io.write(folder / name, survey(seed, corner=CORNER + np.array([100 * seed, 0, 0])))
    return folder

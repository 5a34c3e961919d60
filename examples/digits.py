"""Classify scikit-learn's handwritten digits from 40 scattered samples of each image, as 2-D clouds."""

import argparse

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pcnn_triton as pcnn

SAMPLES = 40


def scatter(images):
    """A different choice of each image's 64 pixels every time: their positions, and their brightness."""
    pixels = torch.rand(len(images), 64).argsort(1)[:, :SAMPLES]
    points = torch.stack([pixels % 8 - 3.5, 3.5 - pixels // 8], 2) / 5
    return points, images.gather(1, pixels)[..., None] / 16


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="digits.png")
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args()

    torch.manual_seed(0)
    split = train_test_split(*load_digits(return_X_y=True), test_size=0.25, random_state=0)
    train, test, train_labels, test_labels = map(torch.from_numpy, split)
    model = pcnn.models.Classifier(
        10, dim=2, extra_features=1, normalize=False, levels=(12,), widths=(32, 128), head_widths=(64,), dropout=0.1
    )
    optimiser = torch.optim.Adam(model.parameters())
    steps = len(train) // 32
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=options.epochs * steps)
    for _ in range(options.epochs):
        for rows in torch.randperm(len(train)).tensor_split(steps):
            points, brightness = scatter(train[rows].float())
            torch.nn.functional.cross_entropy(model(points, features=brightness), train_labels[rows]).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()

    points, brightness = scatter(test.float())
    with torch.inference_mode():
        guesses = model.eval()(points, features=brightness).argmax(1)
    accuracy = (guesses == test_labels).float().mean()
    print(f"test accuracy {accuracy:.1%}")

    figure = Figure(figsize=(10, 4.6), layout="constrained")
    figure.suptitle(f"{SAMPLES} of 64 pixels: {accuracy:.1%} of {len(test)} test digits right")
    for index, panel in enumerate(figure.subplots(3, 8).flat):
        panel.scatter(*points[index].T, c=brightness[index], s=70, cmap="Greys", vmin=0, vmax=1, edgecolors="0.8")
        panel.set(xticks=[], yticks=[], xlim=(-0.85, 0.85), ylim=(-0.85, 0.85), aspect=1)
        guess, label = int(guesses[index]), int(test_labels[index])
        panel.set_title(
            str(guess) if guess == label else f"{guess}, but is {label}", color="k" if guess == label else "r"
        )
    figure.savefig(options.out, dpi=100)


if __name__ == "__main__":
    main()

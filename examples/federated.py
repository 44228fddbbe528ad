"""Trains a classifier of digits by federated averaging, through a demo's private sums.

Usage: python federated.py DEMO_DIRECTORY [--plot accuracy.png] [--rounds 30]

It needs `manyseal` on the PATH, the Python module, scikit-learn and matplotlib.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import manyseal
import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

type FloatArray = NDArray[np.float64]
type Updates = dict[int, FloatArray]
type Average = Callable[[Updates], FloatArray]

SITE_COUNT = 100
ACTIVE_SITE_COUNT = 80
SHAPE = (65, 10)
CLIP = 0.5


def train_locally(model: FloatArray, images: FloatArray, labels: NDArray[np.int64]) -> FloatArray:
    """Runs five steps of softmax regression, and returns the update to `model`."""
    local = model.copy()
    for _ in range(5):
        scores = images @ local
        exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors = exponentials / exponentials.sum(axis=1, keepdims=True) - np.eye(10)[labels]
        local -= images.T @ errors / len(labels)
    return (local - model).ravel()


def train_model(average: Average, rounds: int, learning_rate: float) -> list[float]:
    """Returns the test accuracy after each round, in percent. The dropouts are seeded."""
    pixels, digits = load_digits(return_X_y=True)
    images = np.c_[pixels / 16 - 0.3, np.ones(len(pixels))]
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits, random_state=0
    )
    model = np.zeros(SHAPE)
    rng = np.random.default_rng(0)
    accuracy = []
    for _ in range(rounds):
        active_sites = map(int, rng.choice(SITE_COUNT, ACTIVE_SITE_COUNT, replace=False))
        updates = {
            n: train_locally(model, train_images[n::SITE_COUNT], train_labels[n::SITE_COUNT])
            for n in active_sites
        }
        model += learning_rate * average(updates).reshape(SHAPE)
        accuracy.append(100 * float(np.mean((test_images @ model).argmax(axis=1) == test_labels)))
    return accuracy


def average_plaintext(updates: Updates) -> FloatArray:
    return np.array(list(updates.values())).mean(axis=0, dtype=np.float64)


def create_private_average(
    client: manyseal.Client, key_directory: Path, **cohort_options: object
) -> Average:
    cohort = client.create_cohort(
        name="digits",
        contributors={f"site-{n}": key_directory / f"{n}.pub" for n in range(SITE_COUNT)},
        minimum=SITE_COUNT // 2,
        length=SHAPE[0] * SHAPE[1],
        decimals=6,
        **cohort_options,
    )
    sites = [
        manyseal.Contributor(client, cohort, key_directory / f"{n}.key") for n in range(SITE_COUNT)
    ]

    def compute_average(updates: Updates) -> FloatArray:
        number = client.open_round(cohort)
        for site, update in updates.items():
            sites[site].contribute(number, update)
        client.close_round(cohort, number)
        total = client.total(cohort, number)
        return total.values / len(total.contributors)

    return compute_average


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path)
    parser.add_argument("--plot", type=Path, default=Path("accuracy.png"))
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    client = manyseal.Client(options.demo / "client.toml")
    rounds = options.rounds

    with tempfile.TemporaryDirectory() as directory:
        key_directory = Path(directory)
        for n in range(SITE_COUNT):
            command = ["manyseal", "identity", "--unencrypted", str(key_directory / str(n))]
            subprocess.run(command, check=True, capture_output=True)
        curves = {
            "Plain averaging": train_model(average_plaintext, rounds, learning_rate=2),
            "Private sum": train_model(
                create_private_average(client, key_directory, bound=10), rounds, learning_rate=2
            ),
        }
        for epsilon in (8, 2):
            privacy = {"noise": "central", "epsilon": epsilon, "delta": 1e-5, "rounds": rounds}
            average = create_private_average(
                client, key_directory, bound=CLIP, clip="norm", privacy=privacy
            )
            curves[f"Private sum, ε = {epsilon}"] = train_model(average, rounds, learning_rate=2)

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for (label, accuracy), width in zip(curves.items(), (5, 1.5, 1.5, 1.5), strict=True):
        print(f"{label}: {accuracy[-1]:.1f}%")
        axes.plot(range(1, rounds + 1), accuracy, label=label, linewidth=width)
    dropout_count = SITE_COUNT - ACTIVE_SITE_COUNT
    title = f"Digits at {SITE_COUNT} sites, of which {dropout_count} drop out of each round"
    axes.set(xlabel="Round", ylabel="Test accuracy (%)", title=title)
    axes.legend()
    figure.savefig(options.plot, dpi=120)
    if abs(curves["Private sum"][-1] - curves["Plain averaging"][-1]) > 0.5:
        raise SystemExit("The private sum is over 0.5 points from plain averaging")


if __name__ == "__main__":
    main()

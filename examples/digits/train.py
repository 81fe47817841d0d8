"""Trains four small classifiers on scikit-learn's digits, and saves them as .pt2 files.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0), as scikit-learn ships it: 1,797 images of 8 x 8 pixels.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

SIDE = 8
CLASSES = 10
TEST_SAMPLES = 500
CALIBRATION_SAMPLES = 200
BATCH = 32


class Cnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = self.block(1, 16, kernel=3)
        self.depthwise = self.block(16, 16, kernel=3, groups=16)
        self.pointwise = self.block(16, 16, kernel=1)
        self.pool = nn.MaxPool2d(2)
        self.top = self.block(16, 32, kernel=3)
        self.average = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(32, CLASSES)

    @staticmethod
    def block(inputs: int, outputs: int, kernel: int, groups: int = 1) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        x = x + self.pointwise(self.depthwise(x))
        x = self.average(self.top(self.pool(x)))
        logits: Tensor = self.classifier(x.flatten(1))
        return logits


class Transformer(nn.Module):
    """Each row of pixels is a token."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.embed = nn.Linear(SIDE, width)
        self.position = nn.Parameter(0.5 * torch.randn(SIDE, width))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 2, 2 * width, batch_first=True) for _ in range(2))
        )
        self.classifier = nn.Linear(width, CLASSES)

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.layers(self.embed(image.squeeze(1)) + self.position)
        logits: Tensor = self.classifier(tokens.mean(dim=1))
        return logits


class Recurrent(nn.Module):
    """Reads the image from top to bottom, a row at each step."""

    def __init__(self, kind: type[nn.LSTM | nn.GRU], width: int = 32) -> None:
        super().__init__()
        self.rnn = kind(SIDE, width, batch_first=True)
        self.classifier = nn.Linear(width, CLASSES)

    def forward(self, image: Tensor) -> Tensor:
        steps, _ = self.rnn(image.squeeze(1))
        logits: Tensor = self.classifier(steps[:, -1])
        return logits


MODELS: dict[str, Callable[[], nn.Module]] = {
    "cnn": Cnn,
    "transformer": Transformer,
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
}


def train(model: nn.Module, images: Tensor, labels: Tensor, epochs: int = 20) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    steps = epochs * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.015, total_steps=steps)
    for _ in range(epochs):
        for batch in torch.split(torch.randperm(len(images)), BATCH):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
    model.eval()


def save(model: nn.Module, example: Tensor, path: Path) -> None:
    program = torch.export.export(model, (example,))
    # Stack traces would publish the paths of the machine that trained the model.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent)
    folder: Path = parser.parse_args().output

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = torch.tensor(digits.images[order] / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target[order])
    test, training = slice(TEST_SAMPLES), slice(TEST_SAMPLES, None)
    np.save(folder / "test.npy", images[test].numpy())
    np.save(folder / "labels.npy", labels[test].numpy())
    np.save(folder / "calibration.npy", images[training][:CALIBRATION_SAMPLES].numpy())

    for name, make in MODELS.items():
        torch.manual_seed(0)
        model = make()
        train(model, images[training], labels[training])
        correct = model(images[test]).argmax(dim=1) == labels[test]
        print(f"{name}: {correct.float().mean():.1%} of {TEST_SAMPLES} held-out digits")
        save(model, torch.zeros(1, 1, SIDE, SIDE), folder / f"{name}.pt2")


if __name__ == "__main__":
    main()

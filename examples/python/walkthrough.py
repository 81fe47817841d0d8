"""Trains a small CNN on scikit-learn's digits, and turns it into validated firmware sources.

The data is by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

import argparse
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import thimble

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("build/walkthrough"))
output: Path = parser.parse_args().output

# Train as always.
torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
labels = torch.tensor(digits.target)
training = DataLoader(TensorDataset(images[300:], labels[300:]), batch_size=32, shuffle=True)
testing = DataLoader(TensorDataset(images[:300], labels[:300]), batch_size=100)

model = nn.Sequential(
    nn.Conv2d(1, 8, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(8, 16, 3, stride=2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(16 * 3 * 3, 10),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(5):
    for batch, classes in training:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(batch), classes))
        optimizer.step()

# Compile, check on the simulated core, and save.
compiled = thimble.compile(model.eval(), calibration=training, max_samples=256, target="cortex-m4")
print(compiled, end="\n\n")
print(compiled.validate(testing), end="\n\n")
compiled.save(output)

# Call it like the model. These are the device's results, bit for bit.
correct = compiled(images[:300]).argmax(dim=1) == labels[:300]
print(f"In integers: {correct.float().mean():.1%} correct", end="\n\n")

# See where the time goes.
print(compiled.profile(), end="\n\n")
print(f"The sources and report.html are in {output}")

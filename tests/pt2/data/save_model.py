"""Saves one small model, an input and its outputs, under the name of the torch that runs this.

torch 2.6, 2.7 and 2.8 each lay a .pt2 file out in their own way, and pickle its weights.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.weight = nn.Parameter(torch.randn(9, 6)[1:, 2:].T)
        self.lstm = nn.LSTM(4, 2, batch_first=True, bidirectional=True)
        self.gain = torch.rand(8, dtype=torch.float64)
        self.register_buffer("total", torch.ones(8), persistent=False)
        self.register_buffer("hidden", torch.arange(8) % 3 == 0)

    def forward(self, image: Tensor) -> Tensor:
        _, (h, c) = self.lstm(self.norm(self.conv(image)).relu_().flatten(2).transpose(1, 2))
        # These versions record wrong shapes for the states, and for all that follows.
        x = torch.cat([h[-1], c[:1].squeeze(0)], -1).unsqueeze(1).flatten(1).reshape(-1, 4)
        x = x @ self.weight * self.gain.float()
        with torch.no_grad():
            self.total.add_(x.sum(0))
        return (x + self.total).masked_fill(self.hidden, -torch.inf).softmax(-1)


def main() -> None:
    folder = Path(__file__).parent
    version = ".".join(torch.__version__.split(".")[:2])
    torch.manual_seed(0)
    model = Model().eval()
    model.conv.weight.data = model.conv.weight.contiguous(memory_format=torch.channels_last)
    images = torch.randn(2, 2, 5, 5)
    program = torch.export.export(
        model, (images,), dynamic_shapes=({0: torch.export.Dim.AUTO},), strict=False
    )
    # Stack traces would publish the paths of the machine that saved the model.
    for module in program.graph_module.modules():
        assert isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / f"torch-{version}.pt2")
    with torch.no_grad():
        outputs = torch.cat([model(image[None]) for image in images])
    np.savez(folder / f"torch-{version}.npz", image=images.numpy(), expected=outputs.numpy())


if __name__ == "__main__":
    main()

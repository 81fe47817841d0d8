"""PyTorch's post-training flow (PT2E) with ExecuTorch's quantizer for Cortex-M."""

from collections import Counter

import torch
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from torch import Tensor, fx, nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def channels_last(sample: Tensor) -> Tensor:
    """The quantizer leaves convolutions in float unless their input has this format."""
    return sample.to(memory_format=torch.channels_last) if sample.dim() == 4 else sample


def run(model: nn.Module, samples: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.cat([model(channels_last(sample)) for sample in torch.split(samples, 1)])


def left_in_float(observed: fx.GraphModule) -> dict[str, int]:
    """How many operators of each name the quantizer gave no integer form."""

    def is_quantized(node: fx.Node) -> bool:
        marks = node.meta.get("quantization_annotation")
        return marks is not None and bool(marks.output_qspec or any(marks.input_qspec_map.values()))

    names = Counter(
        str(node.target).split(".")[1]
        for node in observed.graph.nodes
        if str(node.target).startswith("aten.") and not is_quantized(node)
    )
    return dict(sorted(names.items()))


def quantize(model: nn.Module, calibration: Tensor) -> tuple[fx.GraphModule, dict[str, int]]:
    """The model with simulated quantization, and what is left in float."""
    exported = torch.export.export(model, (channels_last(calibration[:1]),))
    observed = prepare_pt2e(exported.module(check_guards=False), CortexMQuantizer())
    floats = left_in_float(observed)
    run(observed, calibration)
    return convert_pt2e(observed), floats

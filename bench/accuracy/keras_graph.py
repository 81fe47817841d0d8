"""MLPerf Tiny's float TFLite models as PyTorch modules, so that both quantizers get one graph."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema
from torch import Tensor, nn
from torch.nn import functional

Operator = schema.BuiltinOperator


class KerasGraph(nn.Module):
    """Takes NCHW images, and stops before the softmax. It knows only what those models use."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
        graph = model.subgraphs[0]
        self.input = int(graph.inputs[0])
        self.steps: list[tuple[int, Any]] = []
        self.layers = nn.ModuleDict()

        def constant(index: int) -> Tensor:
            tensor = graph.tensors[index]
            values = np.frombuffer(bytes(model.buffers[tensor.buffer].data), np.float32)
            return torch.tensor(values.reshape(tensor.shape))

        for step in graph.operators:
            code = model.operatorCodes[step.opcodeIndex]
            kind = max(code.builtinCode, code.deprecatedBuiltinCode)
            self.steps.append((kind, step))
            if kind in (Operator.CONV_2D, Operator.DEPTHWISE_CONV_2D, Operator.FULLY_CONNECTED):
                weight, bias = (constant(index) for index in step.inputs[1:])
                self.layers[str(step.outputs[0])] = self.layer(kind, step, weight, bias)

    @staticmethod
    def layer(kind: int, step: Any, weight: Tensor, bias: Tensor) -> nn.Module:
        layer: nn.Linear | nn.Conv2d
        if kind == Operator.FULLY_CONNECTED:
            layer = nn.Linear(weight.shape[1], len(weight))
        else:
            depthwise = kind == Operator.DEPTHWISE_CONV_2D
            weight = weight.permute((3, 0, 1, 2) if depthwise else (0, 3, 1, 2)).contiguous()
            groups = len(weight) if depthwise else 1
            size, stride = weight.shape[2], step.builtinOptions.strideW
            padding = size // 2 if stride == 1 else 0
            inputs = weight.shape[1] * groups
            layer = nn.Conv2d(inputs, len(weight), size, stride, padding, groups=groups)
        layer.load_state_dict({"weight": weight, "bias": bias})
        return layer

    def forward(self, image: Tensor) -> Tensor:
        values = {self.input: image}
        for kind, step in self.steps:
            x = values[int(step.inputs[0])]
            if kind == Operator.SOFTMAX:
                break
            if kind == Operator.ADD:
                x = x + values[int(step.inputs[1])]
            elif kind == Operator.AVERAGE_POOL_2D:
                x = functional.avg_pool2d(x, step.builtinOptions.filterWidth)
            elif kind == Operator.RESHAPE:
                x = x.flatten(1)
            else:
                layer = self.layers[str(step.outputs[0])]
                if isinstance(layer, nn.Conv2d) and layer.stride[0] == 2 < layer.kernel_size[0]:
                    x = functional.pad(x, (0, 1, 0, 1))  # TensorFlow's SAME, on an even extent
                x = layer(x)
            if getattr(step.builtinOptions, "fusedActivationFunction", 0):
                x = functional.relu(x)
            values[int(step.outputs[0])] = x
        return x

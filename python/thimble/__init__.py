"""Compiles PyTorch, TFLite and ONNX models into integer code for Arm Cortex-M.

>>> compiled = thimble.compile(model.eval(), calibration=loader, target="cortex-m55")
>>> print(compiled.validate(test_loader))
>>> compiled.save("firmware/model")
"""

from thimble._compile import compile, inspect
from thimble._core import Error, InternalError
from thimble._core import version as __version__
from thimble._model import CompiledModel, Findings
from thimble._options import CompileOptions, SimulatorOptions

__all__ = [
    "CompileOptions",
    "CompiledModel",
    "Error",
    "Findings",
    "InternalError",
    "SimulatorOptions",
    "__version__",
    "compile",
    "inspect",
]

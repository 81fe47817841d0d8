"""ONNX's own node tests: each passes on the float reference or is refused with a reason."""

import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

# How far a result that ONNX rounds to a narrow float may be from ours, relative to the largest.
TOLERANCES = {TensorProto.FLOAT16: 1e-2, TensorProto.BFLOAT16: 3e-2}
# Its stored result counts what `ceil_mode` adds past the padding, which ONNX Runtime does not.
BY_THE_RUNTIME = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def prepared(case, variable):
    """The case's model with constants for all inputs but the first, or for all, and its data."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    arrays = {
        info.name: as_array(x) for info, x in zip(graph.input, case.data_sets[0][0], strict=True)
    }
    data = {}
    if variable:
        first = graph.input[0].name
        values = arrays.pop(first)
        data[first] = (values if values.dtype.isbuiltin == 1 else values.astype(np.float32))[None]
    else:
        graph.input.append(helper.make_tensor_value_info("unused", TensorProto.FLOAT, [1]))
        data["unused"] = np.zeros((1, 1), np.float32)
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    # Thimble gives the reals that codes stand for, and the cases expect the codes.
    for output in graph.output:
        name = output.name
        output.name += "_as_float"
        graph.node.append(helper.make_node("Cast", [name], [output.name], to=TensorProto.FLOAT))
    return model, data


def expected_outputs(case):
    inputs, outputs = case.data_sets[0]
    if case.name != BY_THE_RUNTIME:
        return outputs
    case.model.ir_version = 10
    session = onnxruntime.InferenceSession(case.model.SerializeToString())
    return session.run(None, {"x": inputs[0]})


def fault(case, outputs):
    if case.model.graph.node[0].op_type == "NonMaxSuppression":
        rows, count = outputs
        outputs = [rows[:, : int(count.item())]]
    types = [info.type.tensor_type.elem_type for info in case.model.graph.output]
    for index, (actual, expected) in enumerate(zip(outputs, expected_outputs(case), strict=True)):
        expected = as_array(expected).astype(np.float32)
        if actual.shape[1:] != expected.shape:
            return f"output {index} has the shape {actual.shape[1:]}, not {expected.shape}"
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        margin = TOLERANCES.get(types[index], 1e-6) * largest
        if not np.allclose(actual[0], expected, case.rtol, case.atol + margin, equal_nan=True):
            return f"output {index} is {actual.ravel()[:6]}, not {expected.ravel()[:6]}"
    return None


def verdict(thimble, case):
    """One of passed, refused and wrong, and why."""
    for variable in [True, False] if case.model.graph.input else [False]:
        model, data = prepared(case, variable)
        path, results = thimble.path(".onnx"), thimble.path(".npz")
        onnx.save(model, path)
        done = thimble.start("evaluate", path, "--float", "--input", data, "--output", results)
        if done.returncode == 0:
            with np.load(results) as arrays:
                found = fault(case, [arrays[f"output_{i}"] for i in range(len(arrays))])
            return ("wrong" if found else "passed"), found
        if done.returncode != 1 or "internal error" in done.stderr:
            return "wrong", done.stderr
        if "no such operator" in done.stderr:
            break
    return "refused", done.stderr


@pytest.mark.parametrize(
    ("expanded", "fewest_passing"), [(False, 742), pytest.param(True, 481, marks=pytest.mark.slow)]
)
def test_node_cases(thimble, expanded, fewest_passing):
    """An expanded case has the operator's definition, in simpler operators, in its place."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [c for c in collect_testcases(None) if ("_expanded" in c.name) == expanded]
    unclaimed = set()
    verdicts = {"passed": {}, "refused": {}, "wrong": {}}
    for case in cases:
        graph = case.model.graph
        operators = {node.op_type for node in graph.node}
        ports = [*graph.input, *graph.output]
        if operators & unclaimed or not all(port.type.HasField("tensor_type") for port in ports):
            continue
        kind, reason = verdict(thimble, case)
        unknown = re.findall(r"\((\S+)\): Thimble has no such operator", reason or "")
        unclaimed.update(unknown)
        if not unknown:
            verdicts[kind][case.name] = reason
    for name, reason in verdicts["refused"].items():
        print(name, reason.splitlines()[-1].strip())
    print({kind: len(names) for kind, names in verdicts.items()})
    assert not verdicts["wrong"], "\n".join(f"{n}: {why}" for n, why in verdicts["wrong"].items())
    assert len(verdicts["passed"]) >= fewest_passing

"""Files past the limits of docs/limits.md are refused by name, within 500 MB."""

import io
import json
import struct
import subprocess
import zipfile

import numpy as np
import pytest
from conftest import REPOSITORY
from fuzz_seeds import OLDER_FILES, members_of
from onnx import TensorProto, helper, numpy_helper, parser
from tflite_harness import Net

MIB = 1 << 20
CNN = REPOSITORY / "examples/digits/cnn.pt2"
MODELS = {}


def past_a_limit(words):
    def register(make):
        MODELS[make.__name__] = make, words
        return make

    return register


def refusal(thimble, *arguments):
    # The processor time only ends a hang.
    command = ["prlimit", "--data=500000000", "--cpu=60", thimble.program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 1, done.stderr[:1000]
    return done.stderr


def compressed(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def declaring(size, archive, member):
    """The directory says that a member unpacks to `size` bytes."""
    at = archive.rindex(member.encode()) - 22
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


def cnn_with(ending, change):
    members = members_of(CNN.read_bytes())
    name = next(name for name in members if name.endswith(ending))
    return compressed({**members, name: change(members[name])})


def old_model_with_pickle(pickle):
    members = members_of(OLDER_FILES[0].read_bytes())
    return compressed({**members, "serialized_state_dict.pt": compressed({"a/data.pkl": pickle})})


def onnx_model(body, **constants):
    header = '<ir_version: 9, opset_import: ["": 17, "mine": 1]> m (float[1] x) => (float[1] y) {'
    model = parser.parse_model(header + body)
    stored = (numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    model.graph.initializer.extend(stored)
    return model.SerializeToString()


def field(number, contents):
    """A protobuf field that holds bytes or a message."""
    length, size = b"", len(contents)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + contents


@past_a_limit("the limit is 67108864")
def pt2_program_that_unpacks_too_far():
    return cnn_with("model.json", lambda text: text + b" " * (65 * MIB))


@past_a_limit("MiB for a file of its size")
def pt2_weight_that_unpacks_too_far():
    return cnn_with("weight_0", lambda _: bytes(160 * MIB))


@past_a_limit("nested past the limit")
def pt2_deep_json():
    return cnn_with("model.json", lambda _: b"[" * (30 * MIB))


@past_a_limit("limit of 2000000 values")
def pt2_millions_of_nodes():
    return cnn_with(
        "model.json", lambda t: t.replace(b'"nodes": [', b'"nodes": [' + b"{}," * 10**7)
    )


@past_a_limit("more than 100000 operators")
def pt2_as_many_nodes_as_the_json_may_hold():
    nodes = b'"nodes": [' + b'{"a":"b"},' * 990_000
    return cnn_with("model.json", lambda text: text.replace(b'"nodes": [', nodes))


@past_a_limit("more than it is given")
def pt2_weight_that_repeats_one_element():
    def change(text):
        config = json.loads(text)
        meta = config["config"]["stem.0.weight"]["tensor_meta"]
        meta["sizes"], meta["strides"] = [{"as_int": 1 << 26}], [{"as_int": 0}]
        return json.dumps(config)

    return cnn_with("weights_config.json", change)


@past_a_limit("list of members")
def pt2_of_countless_members():
    return compressed({f"m/{index:0400}": b"" for index in range(20_000)})


@past_a_limit("list of members")
def pt2_of_countless_members_in_zip64():
    archive = compressed({f"m/{index:0100}": b"" for index in range(70_000)})
    return archive[:-10] + struct.pack("<I", 0xFFFFFFFF) + archive[-6:]


@past_a_limit("limit of 1000000 objects")
def pickle_nested_deeply():
    return old_model_with_pickle(b"\x80\x02)" + b"\x85" * (3 * MIB) + b".")


@past_a_limit("name is past the limit")
def pickle_that_repeats_a_long_name():
    name = b"X" + struct.pack("<I", MIB) + b"n" * MIB + b"q\x00"
    return old_model_with_pickle(b"\x80\x02}(" + name + b"h\x00" * 99_999 + b"u.")


@past_a_limit("more than it is given")
def onnx_broadcast_of_constants():
    column = np.ones((8192, 1), np.float32)
    return onnx_model("c = Add(a, b) y = Add(x, c) }", a=column, b=column.T)


@past_a_limit("more than it is given")
def onnx_long_range():
    return onnx_model("y = Range(a, b, c) }", a=0, b=1 << 26, c=1)


@past_a_limit("for a file of its size")
def onnx_many_large_constants():
    sums = " ".join(f"c{i + 1} = Add(c{i}, c{i})" for i in range(1000))
    return onnx_model(f"c0 = ConstantOfShape(s) {sums} y = Add(x, c1000) }}", s=[2048, 2048])


@past_a_limit("for a file of its size")
def onnx_many_large_constants_in_a_file_of_16_mib():
    return onnx_many_large_constants() + field(6, b" " * (16 * MIB))


@past_a_limit("for a file of its size")
def onnx_constant_that_is_quantized_again_and_again():
    nodes = " ".join(f"q{i} = QuantizeLinear(c, s)" for i in range(2000))
    return onnx_model(f"{nodes} y = Relu(x) }}", c=np.ones(MIB // 4, np.float32), s=np.float32(1))


@past_a_limit("steps for a file of its size")
def onnx_long_product_of_constants():
    return onnx_model("c = ConstantOfShape(s) y = MatMul(c, c) }", s=[2048, 2048])


@past_a_limit("steps for a file of its size")
def onnx_long_pooling_of_a_constant():
    pool = "MaxPool<kernel_shape = [1024, 1024]>"
    return onnx_model(f"c = ConstantOfShape(s) y = {pool}(c) }}", s=[1, 1, 2048, 2048])


@past_a_limit("MiB for a file of its size")
def onnx_function_that_repeats_a_long_name():
    name = "n" * MIB
    return onnx_model(
        f'y = mine.f(x) }} <domain: "mine"> f (a) => (b) {{ {name} = mine.f(a) b = mine.f(a) }}'
    )


@past_a_limit("limit")
def onnx_millions_of_nodes():
    return onnx_model("y = Relu(x) }") + field(7, field(1, field(4, b"Relu")) * 3_000_000)


@past_a_limit("structure is past the limit")
def onnx_millions_of_unknown_fields():
    return onnx_model("y = Relu(x) }") + b"\x78\x00" * 30_000_000


@past_a_limit("structure is past the limit")
def onnx_millions_of_packed_integers():
    tensor = helper.make_tensor("t", TensorProto.INT64, [0], []).SerializeToString()
    return onnx_model("y = Relu(x) }") + field(7, field(5, tensor + field(7, bytes(70 * MIB))))


@past_a_limit("nested past the limit")
def onnx_deep_graphs():
    graph = b""
    for _ in range(2000):
        graph = field(1, field(5, field(6, graph)))
    return onnx_model("y = Relu(x) }") + field(7, graph)


@past_a_limit("more than it is given")
def tflite_large_fill():
    net = Net("float32")
    value = net.tensor((), "float32", data=1)
    net.output(net.op("FILL", [[8192, 8192], value], net.tensor((8192, 8192), "float32")))
    return net.bytes()


@past_a_limit("MiB for a file of its size")
def tflite_constants_that_share_a_buffer():
    net = Net("float32")
    x = net.input(MIB // 4)
    buffer = net.stored(net.constant(*x.shape)).buffer
    for _ in range(1000):
        shared = net.like(x)
        net.stored(shared).buffer = buffer
        x = net.op("ADD", [x, shared], net.like(x), "Add")
    net.output(x)
    return net.bytes()


@pytest.mark.parametrize("name", MODELS)
def test_model(thimble, name):
    make, words = MODELS[name]
    path = thimble.path()
    path.write_bytes(make())
    assert words in refusal(thimble, "compile", path, "-o", thimble.path(), "--target=host")


@pytest.mark.parametrize("start", [b"PK\x03\x04", b"....TFL3", b"\x08"])
def test_a_model_file_that_is_too_large(thimble, start):
    path = thimble.path()
    with path.open("wb") as file:
        file.write(start)
        file.truncate(257 * MIB)
    assert "the limit is 268435456" in refusal(thimble, "inspect", path)


def refusal_of_data(thimble, path):
    return refusal(thimble, "compile", CNN, "--calib", path, "-o", thimble.path(), "--target=host")


@pytest.mark.parametrize(
    ("shape", "fortran_order", "words"),
    [
        ((1,) * 10, False, "past the limits of 9 axes"),
        ((1 << 40, 64), False, "past the limits of 9 axes"),
        ((1 << 21, 8, 8), True, "in Fortran order"),
    ],
)
def test_npy(thimble, shape, fortran_order, words):
    path = thimble.path(".npy")
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": fortran_order, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 512 * MIB)
    assert words in refusal_of_data(thimble, path)


def test_npz_that_unpacks_too_far(thimble):
    archive = compressed({"a.npy": b"", "b.npy": b""})
    path = thimble.path(".npz")
    path.write_bytes(declaring(3 << 30, declaring(3 << 30, archive, "a.npy"), "b.npy"))
    assert "unpacks past the limit" in refusal_of_data(thimble, path)

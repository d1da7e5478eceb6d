"""ONNX graphs: built from calls that read like the numpy they stand for, and run in onnxruntime
quietly, on the CPU, and with no telemetry.
"""

from __future__ import annotations

import importlib.util
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    pass

OPSET, IR_VERSION = 17, 8
_ML = "ai.onnx.ml"
ML_OPSET = 3


def open_session(model: bytes) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        options.intra_op_num_threads = int(threads)
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise ValueError(f"onnxruntime {onnxruntime.__version__} cannot run it") from error


@cache
def messages() -> Any:
    """ONNX's protobuf classes alone. Importing the whole package would add over a second to every
    prediction, nearly all of it to register number types that trees do not use.
    """
    package = importlib.util.find_spec("onnx")
    file = Path(package.origin if package and package.origin else "onnx").with_name(
        "onnx_ml_pb2.py"
    )
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", file)
    if not (file.exists() and spec and spec.loader):
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def node_session(node: Any, opset: int, n_inputs: int, n_outputs: int) -> Any:
    """For a node from one float matrix to another."""
    model = messages().ModelProto(ir_version=8)
    model.opset_import.add(domain=node.domain, version=opset)
    model.opset_import.add(domain="", version=17)
    model.graph.name = node.op_type
    model.graph.node.append(node)
    for matrix, width in (
        (model.graph.input.add(name=node.input[0]), n_inputs),
        (model.graph.output.add(name=node.output[0]), n_outputs),
    ):
        matrix.type.tensor_type.elem_type = messages().TensorProto.FLOAT
        matrix.type.tensor_type.shape.dim.add(dim_param="rows")
        matrix.type.tensor_type.shape.dim.add(dim_value=width)
    return open_session(model.SerializeToString())


class Graph:
    """A value is the name of a tensor. Any other argument of an operator becomes a constant."""

    def __init__(self) -> None:
        import onnx.compose  # slow, and predicting needs none of it

        self._onnx, helper = onnx, onnx.helper
        self.model = helper.make_model(
            helper.make_graph([], "everyclass", [], []),
            opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(_ML, ML_OPSET)],
            ir_version=IR_VERSION,
        )
        self._graph, self._count = self.model.graph, 0

    def fresh_name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}_{self._count}"

    def add(self, node: Any) -> str:
        self._graph.node.append(node)
        return str(node.output[0])

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        return self.add(
            self._onnx.helper.make_node(operator, names, [self.fresh_name(operator)], **attributes)
        )

    def _constant(self, values: Any) -> str:
        values = np.asarray(values)
        name = self.fresh_name("constant")
        values = values.astype(np.int64) if values.dtype.kind == "i" else values
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(values, name))
        return name

    def include(self, content: bytes) -> str:
        """Take in a whole graph, with its inputs and its operator set. Gives its first output."""
        other = self._onnx.compose.add_prefix(
            self._onnx.load_from_string(content), "network/", rename_inputs=False
        )
        used = {name for node in other.graph.node for name in node.input}
        self._graph.initializer.extend(one for one in other.graph.initializer if one.name in used)
        self._graph.node.extend(other.graph.node)
        self._graph.input.extend(other.graph.input)
        self.model.functions.extend(other.functions)
        self.model.ClearField("opset_import")
        self.model.opset_import.extend(other.opset_import)
        self.model.ir_version = other.ir_version
        return str(other.graph.output[0].name)

    def input(self, name: str, dtype: type, *shape: int) -> str:
        self._graph.input.append(
            self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["rows", *shape])
        )
        return name

    def output(self, name: str, value: str, dtype: type, *shape: int) -> None:
        self.add(self._onnx.helper.make_node("Identity", [value], [name]))
        self._graph.output.append(
            self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["rows", *shape])
        )

    def cast(self, value: str | np.ndarray, dtype: type) -> str:
        return self("Cast", value, to=self._type(dtype))

    def columns(self, value: str, columns: Any) -> str:
        return self("Gather", value, columns, axis=1)

    def normalised(self, value: str) -> str:
        return self("Div", value, self("ReduceSum", value, [-1]))

    def rescaled(self, values: str, starts: np.ndarray, widths: np.ndarray) -> str:
        return self("Div", self("Sub", values, starts.astype(float)), widths.astype(float))

    def argmax(self, value: str) -> str:
        return self("ArgMax", value, axis=1, keepdims=0)

    def codes(self, text: str, codes: dict[str, int]) -> str:
        """Each string's code, or -1."""
        table = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
        return self("LabelEncoder", text, domain=_ML, default_int64=-1, **table)

    def _type(self, dtype: type) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

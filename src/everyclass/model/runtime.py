"""Run a single ONNX node in onnxruntime."""

from __future__ import annotations

import importlib.util
from functools import cache
from pathlib import Path
from typing import Any

from everyclass.encoders.onnx_session import open_session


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


def session(node: Any, opset: int, n_inputs: int, n_outputs: int) -> Any:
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

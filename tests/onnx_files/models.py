"""Making ONNX files."""

import io
import warnings

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

import trtdsl as td

BATCH = td.Dim("batch", min=1, opt=2, max=8)


def exported(model, *arrays, dynamo=False, opset=17, **options):
    """With the inputs x0, x1 and so on, each with a dynamic batch."""
    names, tensors = [f"x{index}" for index in range(len(arrays))], tuple(map(torch.from_numpy, arrays))
    options |= {"input_names": names, "dynamic_axes": {name: {0: "n"} for name in names}, "dynamo": dynamo}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if dynamo:
            return torch.onnx.export(model.eval(), tensors, verbose=False, **options).model_proto.SerializeToString()
        torch.onnx.export(model.eval(), tensors, file := io.BytesIO(), opset_version=opset, **options)
    return file.getvalue()


def inputs_like(*arrays):
    return [td.Input(f"x{index}", (BATCH, *x.shape[1:]), x.dtype) for index, x in enumerate(arrays)]


def node(text, /, **attributes):
    """From words such as "Conv x w > y"."""
    (operator, *inputs), outputs = (part.split() for part in text.split(">"))
    domain, _, operator = operator.rpartition("::")
    return helper.make_node(operator, inputs, outputs, domain=domain, **attributes)


def written(nodes, shape, outputs=("y",), opset=17, **weights):
    """A model of the float input x."""
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    arrays = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], ends, arrays)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])

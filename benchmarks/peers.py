"""What trtdsl is timed against, each at its best: a bare CUDA graph on fixed buffers, with no copies."""

import contextlib
import copy
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import trtdsl as td
from trtdsl import backend, cuda
from trtdsl.backend import messages, trt
from trtdsl.core.signature import corner, dims_of
from trtdsl.graph.graph import new_network
from trtdsl.runtime import ordering

from .subjects import Served
from .turns import alone_on_the_gpu

Replay = tuple[Callable[[], Any], Sequence[torch.Tensor]]  # a function that runs it, and the tensors that it writes


def exported(served: torch.nn.Module, arrays: list[np.ndarray], inputs: Sequence[td.Input], opset: int | None) -> bytes:
    """What `torch.onnx.export` makes of the model."""
    automatic = torch.export.Dim.DYNAMIC
    axes = tuple({axis: automatic for axis, size in enumerate(s.shape) if isinstance(size, td.Dim)} for s in inputs)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            served,
            tuple(map(torch.from_numpy, arrays)),
            input_names=[spec.name for spec in inputs],
            dynamic_shapes=(axes,) if dims_of(inputs) else None,
            opset_version=opset,
            verbose=False,
        )
    return program.model_proto.SerializeToString()


def onnx_plan(name: str, model: Any, arrays: list[np.ndarray], inputs: Sequence[td.Input], opset: Any = None) -> bytes:
    """The model in fp16, exported, parsed and built with TensorRT's defaults. None of trtdsl's passes sees it."""
    served = Served(name, copy.deepcopy(model), torch.float16)
    if name.startswith("yolo"):  # as Ultralytics' own exporter tells the head
        served.model.model[-1].dynamic = bool(dims_of(inputs))
    content = exported(served, arrays, inputs, opset)
    builder = trt.Builder(messages.logger())
    network = new_network(builder)
    parser, config = trt.OnnxParser(network, messages.logger()), builder.create_builder_config()
    if not parser.parse(content):
        raise td.BuildError(f"the parser refuses it: {parser.get_error(0)}")
    if dims := dims_of(inputs):
        profile = builder.create_optimization_profile()
        for spec in inputs:
            profile.set_shape(spec.name, *(spec.at(corner(dims, which)) for which in ("min", "opt", "max")))
        config.add_optimization_profile(profile)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise td.BuildError(f"it can't be built: {messages.take_errors()}")
    return bytes(plan)


class Stock:
    """A plan on one context of TensorRT's own runtime, whose kernels may start early unless they are `ordered`.

    `specialization` is RTX's strategy, such as "EAGER". It takes and gives float32 or integer CUDA tensors.
    """

    def __init__(self, plan: bytes, specialization: str = "EAGER", ordered: bool = False) -> None:
        self._runtime = trt.Runtime(messages.logger())
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        self._config = []
        if backend.compiles_just_in_time():
            self._config = [config := self._engine.create_runtime_config()]
            strategy = getattr(trt.DynamicShapesKernelSpecializationStrategy, specialization)
            config.dynamic_shapes_kernel_specialization_strategy = strategy
        self._context = self._engine.create_execution_context(*self._config)
        if ordered and backend.starts_kernels_early(cuda.device().capability):
            ordering.without_a_graph(self._context)

    def __del__(self) -> None:
        self._context = None  # before its configuration

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        context, outputs = self._context, []
        for name, x in zip(self._names, inputs):
            context.set_input_shape(name, tuple(x.shape))
            context.set_tensor_address(name, x.data_ptr())
        for name in self._names[len(inputs) :]:
            outputs.append(torch.empty(tuple(context.get_tensor_shape(name)), device="cuda"))
            context.set_tensor_address(name, outputs[-1].data_ptr())
        self._enqueue(torch.cuda.current_stream().cuda_stream)
        return outputs

    def _enqueue(self, stream: int) -> None:
        if not self._context.execute_async_v3(stream):
            raise td.EngineError(messages.take_errors())

    def graph(self, *inputs: torch.Tensor) -> Replay:
        outputs, own = self(*inputs), cuda.new_stream()
        torch.cuda.synchronize()
        graph = cuda.capture(int(own.raw), lambda: self._enqueue(int(own.raw)))

        def replay(alive: Any = (self, inputs)) -> None:
            cuda.check(cuda.driver().cuGraphLaunch(graph.raw, torch.cuda.current_stream().cuda_stream))

        return replay, outputs


class _ChannelsLast(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.to(memory_format=torch.channels_last)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs))


def compiled(name: str, model: Any, inputs: Sequence[torch.Tensor]) -> Replay:
    """`torch.compile` in fp16 and channels-last, with frozen weights, and cuDNN's kernels chosen by timing."""
    import torch._inductor.config as config

    config.freezing, config.compile_threads, torch.backends.cudnn.benchmark = True, 1, True
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    served = _ChannelsLast(Served(name, copy.deepcopy(model), torch.float16).cuda()).eval()
    with alone_on_the_gpu():
        served(*inputs)
        torch.cuda.synchronize()
    function, graph = torch.compile(served, dynamic=False), torch.cuda.CUDAGraph()
    for _ in range(2):
        function(*inputs)
    with torch.cuda.graph(graph):
        outputs = function(*inputs)
    return lambda alive=(function, inputs): graph.replay(), outputs

"""The onnx package's node test cases, through TensorRT's parser and the simulator. None may be silently wrong."""

import copy
import warnings
from collections import defaultdict
from fnmatch import fnmatchcase

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import trtdsl as td
from tests.support import simulate_a_copy
from trtdsl import backend
from trtdsl.backend import layers
from trtdsl.core import dtypes


def restated(inputs=None, **attributes):
    """ONNX's own result for the node with only its first inputs, and with attributes changed (None removes one)."""

    def reference(model, feeds, expected):
        model = copy.deepcopy(model)
        node = model.graph.node[0]
        kept = [attribute for attribute in node.attribute if attribute.name not in attributes]
        changed = [helper.make_attribute(name, value) for name, value in attributes.items() if value is not None]
        node.CopyFrom(helper.make_node(node.op_type, node.input[:inputs], node.output))
        node.attribute.extend(kept + changed)
        return ReferenceEvaluator(model).run(None, feeds)

    return reference


def formula(function):
    return lambda model, feeds, expected: [function(*feeds.values())]


def rounded_up(model, feeds, expected):
    """ONNX's result has the one window that starts within the input; TensorRT's has three more."""
    x = next(iter(feeds.values()))
    if model.graph.node[0].op_type == "MaxPool":
        return [np.pad(expected[0], [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=-np.inf)]
    return [np.pad(expected[0], [(0, 0)] * (x.ndim - 2) + [(0, 1), (0, 1)])]


def saturated(x, *like):
    return np.clip(x.astype(np.float32), -448, 448).astype(dtypes.float8)


def signed_norm(model, feeds, expected):
    x, p = feeds["x"], helper.get_node_attr_value(model.graph.node[0], "p")
    return [(x**p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)]


def log_of_softmax(x):
    exponentials = np.exp((x - x.max(-1, keepdims=True)).astype(np.float32))
    return np.log(exponentials / exponentials.sum(-1, keepdims=True))


def log_of_sum(model, feeds, expected):
    data, axes = feeds.values()
    return [np.log(np.exp(data).sum(tuple(axes), np.float32, keepdims=True).astype(data.dtype))]


def by_score(model, feeds, expected):
    batch, label, box = expected[0].T
    return [expected[0][np.argsort(-feeds["scores"][batch, label, box], kind="stable")]]


def by_sizes(model, feeds, expected):
    model = copy.deepcopy(model)
    model.graph.node[0].input[2:] = ["", "scales"]
    return ReferenceEvaluator(model).run(None, feeds | {"scales": np.array(expected[0].shape)})


def nan_for_masked_rows(model, feeds, expected):
    return [np.where(feeds["attn_mask"].any(-1, keepdims=True), expected[0], np.nan)]


# Cases whose network doesn't compute what ONNX defines: the names, the reason, and a reference for what it does
# compute. That reference owes nothing to the simulator, and the simulator must match it.
DEPARTURES = [
    ("triu triu_neg triu_out_neg_out triu_pos triu_out_pos triu_square triu_square_neg triu_one_row",
     "the parser's default for `upper` is 0", restated(upper=0)),
    ("gru_batchwise lstm_batchwise simple_rnn_batchwise", "the parser ignores `layout`", restated(layout=None)),
    ("spacetodepth_crd_mode_example", "the parser ignores `mode`", restated(mode=None)),
    ("mvn_epsilon", "the parser ignores `epsilon`", restated(epsilon=None)),
    ("hammingwindow hammingwindow_symmetric hammingwindow_alpha_beta",
     "the parser always uses 25/46 and 21/46", restated(alpha=25 / 46, beta=21 / 46)),
    ("attention_4d_gqa_causal_nonpad_decode attention_4d_gqa_causal_nonpad_decode_fp16 "
     "attention_4d_causal_nonpad_continued_prefill attention_4d_causal_nonpad_batch_prefill "
     "attention_4d_causal_nonpad_negative_offset_structural_empty",
     "the parser ignores `nonpad_kv_seqlen`", restated(inputs=3)),
    ("attention_local_window attention_bidirectional_window",
     "the parser ignores the window sizes", restated(left_window_size=None, right_window_size=None)),
    ("attention_23_boolmask_fullymasked_row_nan_robustness",
     "the parser adds no guard for a row that is all masked", nan_for_masked_rows),
    ("cast_no_saturate_FLOAT*_to_FLOAT8E4M3FN castlike_no_saturate_FLOAT*_to_FLOAT8E4M3FN "
     "castlike_no_saturate_FLOAT*_to_FLOAT8E4M3FN_expanded", "the parser ignores `saturate`", formula(saturated)),
    ("globallppool_1d_p3 globallppool_3d", "the parser takes no absolute value", signed_norm),
    ("logsoftmax_tied_maxima logsoftmax_large_finite_gap",
     "the parser emits softmax, then log", formula(log_of_softmax)),
    ("reduce_log_sum_exp_float16_large_sum", "the parser emits exp, sum and log in fp16", log_of_sum),
    ("negative_pad_wrap", "the parser wraps before it crops",
     formula(lambda x, pads: np.pad(x, (0, pads[1]), "wrap")[-pads[0] :])),
    ("averagepool_2d_ceil_last_window_starts_on_pad maxpool_2d_ceil_output_size_reduce_by_one",
     "TensorRT's own shape keeps a last window that starts beyond the input", rounded_up),
    ("nonmaxsuppression_two_classes", "TensorRT orders boxes by score, not by class", by_score),
    ("resize_downsample_scales_linear resize_downsample_scales_cubic "
     "resize_downsample_scales_cubic_A_n0p5_exclude_outside "
     "resize_downsample_scales_linear_align_corners resize_downsample_scales_cubic_align_corners",  # until onnx 1.24
     "TensorRT maps positions by the ratio of the sizes, not by the scale", by_sizes),
]  # fmt: skip


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def parse(model, feeds):
    """The network and its arguments. If it is refused, the later inputs and then all are tried as constants."""
    for count in sorted({len(feeds), min(len(feeds), 1), 0}, reverse=True):
        variant = copy.deepcopy(model)
        del variant.graph.input[count:]
        variant.graph.initializer.extend(numpy_helper.from_array(feeds[name], name) for name in list(feeds)[count:])
        try:
            return td.from_onnx(variant.SerializeToString()), list(feeds.values())[:count]
        except td.UnsupportedError:
            continue
    return None, []


def agree(results, references):
    def close(result, reference):
        if result.shape != reference.shape or dtypes.is_float(result.dtype) != dtypes.is_float(reference.dtype):
            return False
        if not dtypes.is_float(result.dtype):
            return np.array_equal(result, reference)
        rounding = 2 * float(ml_dtypes.finfo(result.dtype).eps) if result.dtype.itemsize == 2 else 0
        result, reference = result.astype(np.float64), reference.astype(np.float64)
        largest = np.abs(reference[np.isfinite(reference)]).max(initial=0)
        # The relative tolerance is ONNX's. The absolute one allows for cancellation, and for 16-bit rounding.
        absolute = min(max(1e-6, rounding) * largest, 1e-3) + 1e-7
        return np.allclose(result, reference, max(1e-3, rounding), absolute, equal_nan=True)

    return len(results) == len(references) and all(map(close, results, references))


def classify(case):
    graph = case.model.graph
    if not all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
        return "refused"  # sequences and optionals, which have no arrays to feed
    ((inputs, outputs),) = case.data_sets
    feeds = {declared.name: as_array(value) for declared, value in zip(graph.input, inputs)}
    expected = [as_array(value) for value in outputs]
    network, arguments = parse(case.model, feeds)
    if network is None:
        return "refused"
    try:
        results = network.simulate(*arguments)
    except td.UnsupportedError:
        return "not simulated"
    results = results if isinstance(results, tuple) else (results,)
    if not backend.has_plugins():  # then a split copies layers, and these cases have nearly every kind
        given = {spec.name: np.asarray(x, spec.dtype) for spec, x in zip(network.inputs, arguments)}
        again = simulate_a_copy(network._trace.graph, layers.outputs(network.raw), given)
        assert [dtypes.to_numpy(y).tobytes() for y in again] == [y.tobytes() for y in results], "its copy differs"
    if "large" not in case.name:  # those are beyond fp16, in its inputs or in the file's own types
        converted = network.retrace(precision="fp16").simulate(*arguments)
        for result, own in zip(converted if isinstance(converted, tuple) else (converted,), results, strict=True):
            assert (result.shape, result.dtype) == (own.shape, own.dtype), "it changes in fp16"
            result, own = result.astype(np.float64), own.astype(np.float64)
            largest = np.abs(own[np.isfinite(own)]).max(initial=0)
            assert np.allclose(result, own, 1e-2, 1e-2 * largest, equal_nan=True), "it is wrong in fp16"
    if agree(results, expected):
        return "passed"
    for names, _, reference in DEPARTURES:
        listed = any(fnmatchcase(case.name, f"test_{name}") for name in names.split())
        if listed and agree(results, reference(case.model, feeds, expected)):
            return "departs from ONNX"
    return "wrong"


def test_no_onnx_case_is_silently_wrong(is_quick):
    outcomes, every = defaultdict(list), 4 if is_quick else 1
    with warnings.catch_warnings():  # the cases overflow and divide by zero on purpose
        warnings.simplefilter("ignore")
        for case in collect_testcases(None)[::every]:
            try:
                outcomes[classify(case)].append(case.name)
            except Exception as error:
                outcomes["wrong"].append(f"{case.name}: {error!r}")
    print({outcome: len(names) for outcome, names in outcomes.items()}, "\nnot simulated:", *outcomes["not simulated"])
    assert not outcomes["wrong"], "\n".join(outcomes["wrong"])
    # The counts vary with the releases of onnx and TensorRT, but refusing is no way to pass.
    assert len(outcomes["passed"]) > 800 / every
    assert len(outcomes["not simulated"]) < 0.05 * len(outcomes["passed"])

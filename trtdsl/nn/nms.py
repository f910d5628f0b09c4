"""Non-maximum suppression, as a custom node: TensorRT-RTX has no such layer, and its outputs here have fixed sizes."""

from typing import Any

from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..ops.base import differ
from ..ops.casts import cast
from ..ops.creation import zeros_like
from .custom import CustomNode, Launch, Spec


def nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    iou_threshold: float = 0.5,
    score_threshold: float = 0.0,
    max_detections: int = 300,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each image, the best boxes that score above `score_threshold` and overlap no better one of their class.

    `boxes` is (batch, n, 4) as x1, y1, x2, y2; `scores` and `classes` are (batch, n). It returns the count (batch,),
    and the boxes, scores and classes, best first, of `max_detections` rows. Rows past the count hold 0, or class -1.
    """
    classes = zeros_like(scores, dtype=dtypes.int32) if classes is None else classes
    fit = all(x.ndim == 2 and not any(map(differ, x.shape, boxes.shape)) for x in (scores, classes))
    if boxes.ndim != 3 or differ(boxes.shape[2], 4) or not fit:
        raise ShapeError(
            "nms takes boxes of (batch, n, 4), and scores and classes of (batch, n), "
            f"but got {boxes.shape}, {scores.shape} and {classes.shape}"
        )
    if not isinstance(max_detections, int) or max_detections < 1:
        raise ArgumentError(f"max_detections must be 1 or more, but got {max_detections!r}")
    if not 0 <= iou_threshold <= 1:
        raise ArgumentError(f"iou_threshold goes from 0 to 1, but got {iou_threshold!r}")
    node = NonMaximumSuppression(float(iou_threshold), float(score_threshold), max_detections)
    return node(cast(boxes, dtypes.float32), cast(scores, dtypes.float32), cast(classes, dtypes.int32))


class NonMaximumSuppression(CustomNode):
    """A block for each image sorts the candidates, then decides on 32 at a time, with a warp for each."""

    independent_rows = True

    iou_threshold: float
    score_threshold: float
    max_detections: int

    cuda = """
    using Key = unsigned long long;
    constexpr int THREADS = 1024, NEAR = 2048;

    __device__ bool overlap(float4 a, float4 b) {
        float both = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0.f) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0.f);
        return both > 0.f && both / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - both) > iou_threshold;
    }

    // Ascending keys are descending scores, with ties in the order of their boxes. The low half is the box's index.
    __device__ Key key_of(float score, int index) {
        unsigned bits = __float_as_uint(score == 0.f ? 0.f : score);
        return Key(bits >> 31 ? bits : bits ^ 0x7fffffffu) << 32 | index;
    }

    __global__ void __launch_bounds__(THREADS) kernel(
            const float4* boxes, const float* scores, const int* classes, int n,
            int* count, float4* kept_boxes, float* kept_scores, int* kept_classes, Key* far_keys) {
        __shared__ Key near_keys[NEAR];
        __shared__ float4 box[THREADS];
        __shared__ float score[THREADS];
        __shared__ int kind[THREADS], found, kept;
        __shared__ unsigned rivals[32];
        const int t = threadIdx.x, warp = t / 32, lane = t % 32;
        const size_t in = size_t(blockIdx.x) * n, out = size_t(blockIdx.x) * max_detections;
        boxes += in, scores += in, classes += in, far_keys += 2 * in;
        kept_boxes += out, kept_scores += out, kept_classes += out;

        if (t == 0) found = kept = 0;
        __syncthreads();
        for (int i = t; i < n; i += THREADS) {
            if (scores[i] > score_threshold) {
                const int at = atomicAdd(&found, 1);
                (at < NEAR ? near_keys : far_keys)[at] = key_of(scores[i], i);
            }
        }
        __syncthreads();

        // A bitonic sort, in shared memory unless there are too many.
        const int total = found;
        Key* keys = total <= NEAR ? near_keys : far_keys;
        int padded = 1;
        while (padded < total) padded *= 2;
        if (total > NEAR) for (int i = t; i < NEAR; i += THREADS) far_keys[i] = near_keys[i];
        for (int i = total + t; i < padded; i += THREADS) keys[i] = ~Key(0);
        __syncthreads();
        for (int run = 2; run <= padded; run *= 2) {
            for (int gap = run / 2; gap; gap /= 2) {
                for (int pair = t; pair < padded / 2; pair += THREADS) {
                    const int i = 2 * pair - (pair & (gap - 1));
                    const Key a = keys[i], b = keys[i + gap];
                    if ((a > b) == !(i & run)) keys[i] = b, keys[i + gap] = a;
                }
                __syncthreads();
            }
        }

        int before = 0;
        for (int first = 0; first < total && before < max_detections; first += 32) {
            const int tile = first % THREADS;
            if (tile == 0) {
                if (first + t < total) {
                    const unsigned i = unsigned(keys[first + t]);
                    box[t] = boxes[i], score[t] = scores[i], kind[t] = classes[i];
                }
                __syncthreads();
            }
            // A candidate's rivals are the better ones of the 32 that it overlaps. Its own bit means it has lost.
            bool lost = first + warp >= total, rival = false;
            if (!lost) {
                const float4 mine = box[tile + warp];
                const int my_kind = kind[tile + warp];
                rival = lane < warp && kind[tile + lane] == my_kind && overlap(box[tile + lane], mine);
                for (int i = lane; i < before; i += 32)
                    lost |= kept_classes[i] == my_kind && overlap(kept_boxes[i], mine);
            }
            const unsigned mask = __ballot_sync(~0u, rival) | unsigned(__ballot_sync(~0u, lost) != 0) << warp;
            if (lane == 0) rivals[warp] = mask;
            __syncthreads();
            if (warp == 0) {
                unsigned winners = 0;
                for (int i = 0; i < 32; ++i) if (!(rivals[i] & (winners | 1u << i))) winners |= 1u << i;
                const int at = before + __popc(winners & ((1u << lane) - 1));
                if (winners >> lane & 1 && at < max_detections) {
                    kept_boxes[at] = box[tile + lane];
                    kept_scores[at] = score[tile + lane];
                    kept_classes[at] = kind[tile + lane];
                }
                if (lane == 0) kept = min(before + __popc(winners), +max_detections);
            }
            __syncthreads();
            before = kept;
        }

        if (t == 0) count[blockIdx.x] = before;
        for (int i = before + t; i < max_detections; i += THREADS) {
            kept_boxes[i] = make_float4(0.f, 0.f, 0.f, 0.f), kept_scores[i] = 0.f, kept_classes[i] = -1;
        }
    }
    """

    def outputs(self, boxes: Spec, scores: Spec, classes: Spec) -> list[Spec]:
        rows = boxes.shape[0], self.max_detections
        ints, floats = dtypes.int32, dtypes.float32
        return [Spec(rows[:1], ints), Spec((*rows, 4), floats), Spec(rows, floats), Spec(rows, ints)]

    def launch(self, boxes: Spec, scores: Spec, classes: Spec) -> Launch:
        return Launch(grid=boxes.shape[0], block=1024, sizes=[boxes.shape[1]])

    def workspace(self, boxes: Spec, scores: Spec, classes: Spec) -> Any:
        return scores.numel() * 2 * 8  # keys, padded to a power of two

    def reference(self, boxes: Any, scores: Any, classes: Any) -> Any:
        rows = len(boxes), self.max_detections
        count, kept_classes = classes.new_zeros(len(boxes)), classes.new_full(rows, -1)
        kept_boxes, kept_scores = boxes.new_zeros(*rows, 4), scores.new_zeros(rows)
        for image, (box, score, kind) in enumerate(zip(boxes, scores, classes)):
            area, kept = (box[:, 2:] - box[:, :2]).prod(1), list[int]()
            left = score.argsort(descending=True, stable=True)
            left = left[score[left] > self.score_threshold]
            while len(left) and len(kept) < self.max_detections:
                best, left = int(left[0]), left[1:]
                kept.append(best)
                sides = box[left, 2:].minimum(box[best, 2:]) - box[left, :2].maximum(box[best, :2])
                both = sides.clamp(min=0).prod(1)
                left = left[
                    ~((both / (area[best] + area[left] - both) > self.iou_threshold) & (kind[left] == kind[best]))
                ]
            count[image] = n = len(kept)
            kept_boxes[image, :n], kept_scores[image, :n], kept_classes[image, :n] = box[kept], score[kept], kind[kept]
        return count, kept_boxes, kept_scores, kept_classes

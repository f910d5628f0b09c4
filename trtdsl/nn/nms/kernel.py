"""NMS as a custom node."""

from typing import Any

from ...core import dtypes
from ..custom import CustomNode, Launch, Spec
from . import overlaps

_CHUNK = 256

# For each function in `overlaps`: its Box, and the same arithmetic.
_UPRIGHT = """
    using Box = float4;

    __device__ float overlap_of(Box a, Box b) {
        float both = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0.f) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0.f);
        return both > 0.f ? both / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - both) : 0.f;
    }
"""
_ROTATED = """
    struct Box { float x, y, w, h, angle; };

    __device__ float within(float x, float limit) { return fminf(fmaxf(x, -limit), limit); }
    __device__ float share(float part, float whole) { return __saturatef(whole == 0.f ? part : part / whole); }

    __device__ float under(float2 p, float2 q, float width, float height) {
        const float left = within(p.x, width), right = within(q.x, width);
        const float y0 = p.y + (q.y - p.y) * share(left - p.x, q.x - p.x);
        const float y1 = p.y + (q.y - p.y) * share(right - p.x, q.x - p.x);
        const float low = within(y0, height), high = within(y1, height);
        return (right - left) * (high + (low - high) * (share(low - y0, y1 - y0) + share(high - y0, y1 - y0)) / 2);
    }

    __device__ float overlap_of(Box a, Box b) {
        const float dx = b.x - a.x, dy = b.y - a.y;
        if (2 * (dx * dx + dy * dy) > a.w * a.w + a.h * a.h + b.w * b.w + b.h * b.h) return 0.f;
        float cos, sin;
        sincosf(a.angle, &sin, &cos);
        const float x = dx * cos + dy * sin, y = dy * cos - dx * sin;
        sincosf(b.angle - a.angle, &sin, &cos);
        float2 corners[4];
        for (int k = 0; k < 4; ++k) {
            const float along = b.w * (k == 1 || k == 2 ? 0.5f : -0.5f), across = b.h * (k < 2 ? -0.5f : 0.5f);
            corners[k] = make_float2(x + along * cos - across * sin, y + along * sin + across * cos);
        }
        float both = 0.f;
        for (int k = 0; k < 4; ++k) both += under(corners[k], corners[(k + 1) % 4], a.w / 2, a.h / 2);
        return share(fabsf(both), a.w * a.h + b.w * b.h - fabsf(both));
    }
"""
_PROBIOU = """
    struct Box { float x, y, w, h, angle; };

    __device__ float3 moments(Box box) {
        const float along = box.w * box.w / 12, across = box.h * box.h / 12;
        float c, s;
        sincosf(box.angle, &s, &c);
        return make_float3(along * c * c + across * s * s, along * s * s + across * c * c, (along - across) * c * s);
    }

    __device__ float overlap_of(Box a, Box b) {
        const float3 p = moments(a), q = moments(b);
        const float xx = p.x + q.x, yy = p.y + q.y, xy = p.z + q.z, x = a.x - b.x, y = a.y - b.y;
        const float determinant = fmaxf(xx * yy - xy * xy, 1e-7f);
        const float apart = (xx * y * y + yy * x * x - 2 * xy * x * y) / (4 * determinant);
        const float alike = sqrtf(fabsf(a.w * a.h) * fabsf(b.w * b.h) / (36 * determinant)) * expf(-apart);
        return 1 - sqrtf(__saturatef(1 - alike));
    }
"""


class NonMaximumSuppression(CustomNode):
    """A block for each image sorts the candidates, then decides on 32 at a time, with a warp for each."""

    independent_rows = True

    iou_threshold: float
    score_threshold: float
    max_detections: int
    overlap: str
    greedy: bool

    @property
    def cuda(self) -> str:  # type: ignore[override]
        return {"upright": _UPRIGHT, "rotated": _ROTATED, "probiou": _PROBIOU}[self.overlap] + self._SUPPRESS

    _SUPPRESS = """
    using Key = unsigned long long;
    constexpr int THREADS = 1024, NEAR = 2048;

    // Ascending keys are descending scores, with ties in the order of their boxes. The low half is the box's index.
    __device__ Key key_of(float score, int index) {
        unsigned bits = __float_as_uint(score == 0.f ? 0.f : score);
        return Key(bits >> 31 ? bits : bits ^ 0x7fffffffu) << 32 | index;
    }

    __global__ void __launch_bounds__(THREADS) kernel(
            const Box* boxes, const float* scores, const int* classes, int n,
            int* count, Box* kept_boxes, float* kept_scores, int* kept_classes, int* indices, Key* far_keys) {
        __shared__ Key near_keys[NEAR];
        __shared__ Box box[THREADS];
        __shared__ float score[THREADS];
        __shared__ int kind[THREADS], found, kept;
        __shared__ unsigned rivals[32];
        const int t = threadIdx.x, warp = t / 32, lane = t % 32;
        const size_t in = size_t(blockIdx.x) * n, out = size_t(blockIdx.x) * max_detections;
        boxes += in, scores += in, classes += in, far_keys += 2 * in;
        kept_boxes += out, kept_scores += out, kept_classes += out, indices += out;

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
                const Box mine = box[tile + warp];
                const int my_kind = kind[tile + warp];
                auto beats = [&](int its_kind, const Box& its) {
                    return its_kind == my_kind && overlap_of(its, mine) > iou_threshold;
                };
                rival = lane < warp && beats(kind[tile + lane], box[tile + lane]);
                if (greedy) {
                    for (int i = lane; i < before; i += 32) lost |= beats(kept_classes[i], kept_boxes[i]);
                } else {
                    lost = rival;
                    for (int i = lane; i < first && !__any_sync(~0u, lost); i += 32)
                        lost = beats(classes[unsigned(keys[i])], boxes[unsigned(keys[i])]);
                }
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
                    indices[at] = unsigned(keys[first + lane]);
                }
                if (lane == 0) kept = min(before + __popc(winners), +max_detections);
            }
            __syncthreads();
            before = kept;
        }

        if (t == 0) count[blockIdx.x] = before;
        for (int i = before + t; i < max_detections; i += THREADS) {
            kept_boxes[i] = Box{}, kept_scores[i] = 0.f, kept_classes[i] = indices[i] = -1;
        }
    }
    """

    def outputs(self, boxes: Spec, scores: Spec, classes: Spec) -> list[Spec]:
        rows = boxes.shape[0], self.max_detections
        ints, floats = dtypes.int32, dtypes.float32
        return [
            Spec(rows[:1], ints),
            Spec((*rows, boxes.shape[2]), floats),
            Spec(rows, floats),
            *[Spec(rows, ints)] * 2,
        ]

    def launch(self, boxes: Spec, scores: Spec, classes: Spec) -> Launch:
        return Launch(grid=boxes.shape[0], block=1024, sizes=[boxes.shape[1]])

    def workspace(self, boxes: Spec, scores: Spec, classes: Spec) -> Any:
        return scores.numel() * 2 * 8  # keys, padded to a power of two

    def reference(self, boxes: Any, scores: Any, classes: Any) -> Any:
        rows = len(boxes), self.max_detections
        count, kept_classes, indices = (
            classes.new_zeros(rows[0]),
            classes.new_full(rows, -1),
            classes.new_full(rows, -1),
        )
        kept_boxes, kept_scores = boxes.new_zeros(*rows, boxes.shape[2]), scores.new_zeros(rows)
        for image, (box, score, kind) in enumerate(zip(boxes, scores, classes)):
            order = score.argsort(descending=True, stable=True)
            order = order[score[order] > self.score_threshold]
            kept = order[self._survivors(box[order], kind[order])]
            count[image] = n = len(kept)
            kept_boxes[image, :n], kept_scores[image, :n] = box[kept], score[kept]
            kept_classes[image, :n], indices[image, :n] = kind[kept], kept
        return count, kept_boxes, kept_scores, kept_classes, indices

    def _survivors(self, boxes: Any, classes: Any) -> list[int]:
        """Of boxes that are sorted, best first. They are compared a few hundred at a time."""
        kept: list[int] = []
        for start in range(0, len(boxes), _CHUNK):
            mine = list(range(start, min(start + _CHUNK, len(boxes))))
            others = [*(kept if self.greedy else range(start)), *mine]
            overlap = overlaps.BY_NAME[self.overlap](boxes[others].unbind(-1), boxes[mine, None].unbind(-1))
            rivals = ((overlap > self.iou_threshold) & (classes[others] == classes[mine, None])).cpu().numpy()
            for row, (index, own) in enumerate(zip(mine, rivals), len(others) - len(mine)):
                if not own[:row].any():
                    kept.append(index)
                elif self.greedy:
                    rivals[:, row] = False
            if len(kept) >= self.max_detections:
                break
        return kept[: self.max_detections]

"""RoIAlign over a feature pyramid. It is a custom node, since RTX takes minutes to compile it as layers."""

import math
from collections.abc import Sequence
from typing import Any

from ..core import dtypes
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import Tensor
from ..graph.sizes import Sizes
from ..ops.base import differ, network_of, per_axis
from ..ops.casts import cast, exactly
from ..ops.creation import tensor
from ..ops.shapes import cat
from ..plugins.description import Launch, Spec
from .custom import CustomNode


def multi_scale_roi_align(
    features: Sequence[Tensor],
    boxes: Tensor,
    output_size: Sizes,
    strides: Sequence[int],
    sampling_ratio: int = 2,
    canonical_scale: float = 224,
    canonical_level: int = 4,
) -> Tensor:
    """`roi_align` of each box on the map that suits its size, as torchvision's `MultiScaleRoIAlign` gives.

    `features` are (batch, C, H, W), finest first, and `strides` are powers of two, each twice the last. `boxes` is
    (batch, n, 4), as x1, y1, x2, y2 in the image's pixels. It returns (batch, n, C, *output_size). A box with a side of
    `canonical_scale` goes to the map of stride `2**canonical_level`.
    """
    name, (high, wide) = "multi_scale_roi_align", per_axis(output_size, 2, "output_size", 1)
    finest = round(math.log2(max(min(strides, default=1), 1)))
    if not features or list(strides) != [2**level for level in range(finest, finest + len(features))]:
        raise ArgumentError(f"{name} needs strides such as (4, 8, 16) for its {len(features)} maps, but got {strides}")
    if not isinstance(sampling_ratio, int) or sampling_ratio < 1:
        raise ArgumentError(f"{name}'s sampling_ratio must be 1 or more, but got {sampling_ratio!r}")
    if any(x.ndim != 4 or any(map(differ, x.shape[:2], features[0].shape)) for x in features):
        shapes = ", ".join(str(x.shape) for x in features)
        raise ShapeError(f"{name} takes maps (batch, C, H, W) that differ only in H and W, but got {shapes}")
    if not all(x.is_floating_point() for x in features):
        raise UnsupportedError(f"{name} takes maps of floats; call .float() first")
    batch, channels = features[0].shape[:2]
    if boxes.ndim != 3 or differ(boxes.shape[0], batch) or differ(boxes.shape[2], 4):
        raise ShapeError(f"{name} takes boxes of shape ({batch}, n, 4), but got {boxes.shape}")

    second_side = canonical_scale * 2.0 ** (finest + 1 - canonical_level - 1e-6)  # torchvision adds that to the level
    lanes = math.gcd(channels, 8) if isinstance(channels, int) else 1
    node = MultiScaleRoIAlign(high, wide, sampling_ratio, 2.0**-finest, second_side**2, lanes)
    pixels = cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in features], 1)
    sizes = cast(tensor([side for x in features for side in x.shape[2:]]), dtypes.int32)
    return node(pixels, exactly(network_of(*features, boxes), boxes, dtypes.float32), sizes).permute(0, 1, 4, 2, 3)


class MultiScaleRoIAlign(CustomNode):
    """Takes all maps' pixels (batch, pixels, C), the boxes, and each map's height and width in turn."""

    independent_rows = True
    input_types = (None, "float32", "int32")

    high: int
    wide: int
    samples: int  # along each axis of a bin
    finest_scale: float
    second_area: float  # the least of a box on the second map
    lanes: int  # the channels that a thread reads at once

    cuda = """
    struct alignas(sizeof(T) * lanes) Pack { T values[lanes]; };
    struct Taps { int index[2]; float weight[2]; };

    // A sample up to a pixel beyond the edge takes the edge's value, and one further out counts as 0.
    __device__ Taps taps_of(float start, float end, float share, int size) {
        const float place = start + share * fmaxf(end - start, 1.f), weight = place >= -1 && place <= size;
        const float within = fminf(fmaxf(place, 0.f), size - 1);
        const int before = within;
        return {{before, min(before + 1, size - 1)}, {weight * (before + 1 - within), weight * (within - before)}};
    }

    // A block for each row of bins.
    __global__ void kernel(const Pack* pixels, const float* boxes, const int* sizes,
                           int count, int packs, int n, int levels, Pack* y) {
        const int number = blockIdx.x / high, row = blockIdx.x % high;
        const float* box = boxes + size_t(number) * 4;
        float area = (box[2] - box[0]) * (box[3] - box[1]), scale = finest_scale;
        pixels += size_t(number / n) * count * packs;
        for (; levels > 1 && area >= second_area; --levels, area /= 4, scale /= 2, sizes += 2)
            pixels += size_t(sizes[0]) * sizes[1] * packs;

        for (int at = threadIdx.x; at < wide * packs; at += blockDim.x) {
            float sums[lanes] = {};
            for (int i = 0; i < samples * samples; ++i) {
                const float dy = (i / samples + 0.5f) / samples, dx = (i % samples + 0.5f) / samples;
                const Taps down = taps_of(box[1] * scale, box[3] * scale, (row + dy) / high, sizes[0]);
                const Taps across = taps_of(box[0] * scale, box[2] * scale, (at / packs + dx) / wide, sizes[1]);
                #pragma unroll
                for (int j = 0; j < 4; ++j) {
                    const size_t pixel = down.index[j / 2] * sizes[1] + across.index[j % 2];
                    const Pack pack = pixels[pixel * packs + at % packs];
                    const float weight = down.weight[j / 2] * across.weight[j % 2];
                    for (int lane = 0; lane < lanes; ++lane) sums[lane] += weight * float(pack.values[lane]);
                }
            }
            Pack result;
            for (int lane = 0; lane < lanes; ++lane) result.values[lane] = T(sums[lane] / (samples * samples));
            y[size_t(blockIdx.x) * wide * packs + at] = result;
        }
    }
    """

    def outputs(self, pixels: Spec, boxes: Spec, sizes: Spec) -> Spec:
        return Spec((*boxes.shape[:2], self.high, self.wide, pixels.shape[2]), pixels.dtype)

    def launch(self, pixels: Spec, boxes: Spec, sizes: Spec) -> Launch:
        (batch, count, channels), n = pixels.shape, boxes.shape[1]
        numbers = [count, channels // self.lanes, n, sizes.shape[0] // 2]
        return Launch(grid=batch * n * self.high, block=256, sizes=numbers)

    def reference(self, pixels: Any, boxes: Any, sizes: Any) -> Any:
        import torch

        heights, widths = sizes.long().reshape(-1, 2).T
        area, starts = (boxes[..., 2:] - boxes[..., :2]).prod(2), (heights * widths).cumsum(0) - heights * widths
        level = sum((area >= self.second_area * 4**n for n in range(len(heights) - 1)), torch.zeros_like(area).long())
        left, top, right, bottom = (boxes * (self.finest_scale / 2**level)[..., None])[..., None].unbind(2)
        height, width, first = (each[level][..., None] for each in (heights, widths, starts))

        def taps(start: Any, end: Any, bins: int, size: Any) -> list[tuple[Any, Any]]:
            """Each is an index and a weight for every bin."""
            shares = (torch.arange(bins * self.samples, device=start.device) + 0.5) / (bins * self.samples)
            places = start + shares * (end - start).clamp(min=1)
            weight, within = (places >= -1) & (places <= size), places.nan_to_num().clamp(min=0).minimum(size - 1)
            before, share, step = within.long(), within.frac(), self.samples
            pairs = (before, weight * (1 - share)), ((before + 1).minimum(size - 1), weight * share)
            return [(index[..., n::step], part[..., n::step]) for index, part in pairs for n in range(step)]

        images = torch.arange(len(pixels), device=pixels.device)[:, None, None, None]
        total: Any = sum(
            pixels[images, (first + row * width)[..., None] + column[:, :, None]]
            * (a[..., None] * b[:, :, None])[..., None]
            for row, a in taps(top, bottom, self.high, height)
            for column, b in taps(left, right, self.wide, width)
        )
        return (total / self.samples**2).to(pixels.dtype)

"""The headers that NVRTC is given. It has no C or C++ library, so theirs are made from CUDA's own."""

import functools
import importlib.util
from pathlib import Path

PRELUDE = "trtdsl_prelude.h"
_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_INTEGERS = {
    **{f"int{bits}_t": f"signed {name}" for bits, name in _WIDTHS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _WIDTHS.items()},
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
}
# Constants, not macros, so that a kernel that defines one of them for itself still compiles.
_CONSTANTS = {
    "float": {
        "INFINITY": "__builtin_bit_cast(float, 0x7f800000)", "NAN": "__builtin_bit_cast(float, 0x7fc00000)",
        "FLT_MAX": "0x1.fffffep127f", "FLT_MIN": "0x1p-126f", "FLT_EPSILON": "0x1p-23f",
    },
    "double": {
        "DBL_MAX": "0x1.fffffffffffffp1023", "DBL_MIN": "0x1p-1022", "DBL_EPSILON": "0x1p-52",
        "M_E": "2.718281828459045", "M_LN2": "0.6931471805599453", "M_LN10": "2.302585092994046",
        "M_LOG2E": "1.4426950408889634", "M_PI": "3.141592653589793", "M_PI_2": "M_PI / 2", "M_PI_4": "M_PI / 4",
        "M_1_PI": "1 / M_PI", "M_2_PI": "2 / M_PI", "M_2_SQRTPI": "1.1283791670955126",
        "M_SQRT2": "1.4142135623730951", "M_SQRT1_2": "M_SQRT2 / 2",
    },
    "int": {
        "INT8_MAX": "127", "INT8_MIN": "-128", "UINT8_MAX": "255", "INT16_MAX": "32767", "INT16_MIN": "-32768",
        "UINT16_MAX": "65535", "INT_MAX": "0x7fffffff", "INT_MIN": "~INT_MAX", "INT32_MAX": "INT_MAX",
        "INT32_MIN": "INT_MIN",
    },
    "unsigned": {"UINT_MAX": "~0u", "UINT32_MAX": "~0u"},
    "long long": {"INT64_MAX": "0x7fffffffffffffff", "INT64_MIN": "~INT64_MAX"},
    "unsigned long long": {"UINT64_MAX": "~0ull"},
}  # fmt: skip
_IN_THE_PRELUDE = "stdint.h stddef.h stdio.h stdlib.h math.h float.h limits.h assert.h cfloat climits cassert cstdio"
_FROM_LIBCUDACXX = "array cmath cstddef cstdlib functional limits tuple type_traits utility"
_CUB = (
    "block_adjacent_difference block_discontinuity block_exchange block_histogram block_load block_merge_sort "
    "block_radix_sort block_reduce block_scan block_store warp_exchange warp_load warp_merge_sort warp_reduce "
    "warp_scan warp_store thread_operators"
)


def _from_libcudacxx(name: str) -> str:
    return f"#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"


TEXTS = {
    PRELUDE: "".join(
        [
            *(f"typedef {kind} {name};\n" for name, kind in _INTEGERS.items()),
            *(f"constexpr {kind} {n} = {value};\n" for kind, some in _CONSTANTS.items() for n, value in some.items()),
        ]
    ),
    "cstdint": f"namespace std {{ {' '.join(f'using ::{name};' for name in [*_INTEGERS, 'size_t'])} }}\n",
    "algorithm": "#if __has_include(<cuda/std/algorithm>)\n"
    f"{_from_libcudacxx('algorithm')}#else\n{_from_libcudacxx('__algorithm_')}#endif\n",
    # CUB's own refuses NVRTC, for its calls from the host.
    "cub/cub.cuh": "".join(f"#include <cub/{name.partition('_')[0]}/{name}.cuh>\n" for name in _CUB.split()),
    # These declare the host's calls. What they have for kernels is built in.
    **dict.fromkeys([*_IN_THE_PRELUDE.split(), "cuda.h", "cuda_runtime.h"], ""),
    **{name: _from_libcudacxx(name) for name in _FROM_LIBCUDACXX.split()},
}


def in_wheels(pattern: str) -> list[Path]:
    """The files of NVIDIA's Python packages that match."""
    spec = importlib.util.find_spec("nvidia")
    return [path for root in (spec and spec.submodule_search_locations) or () for path in Path(root).glob(pattern)]


@functools.cache
def folders(cuda_12: bool) -> list[str]:
    """Those of the CUDA runtime, of CUB and libcu++, and of the compiler's own headers, which `mma.h` needs."""
    from cuda.pathfinder import find_nvidia_header_directory

    found = []
    for wheel, library in ("cuda_runtime", "cudart"), ("cuda_cccl", "cccl"), ("cuda_nvcc", "nvcc"):
        own = in_wheels(f"{wheel}/include") if cuda_12 else []  # the search would prefer CUDA 13's
        found.append(str(own[0]) if own else find_nvidia_header_directory(library))
    return list(dict.fromkeys(filter(None, found)))

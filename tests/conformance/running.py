"""One operation's samples. Worker processes import this, since they can't import a package's `__main__`."""

import itertools
import warnings

import torch

from .judging import describe, judge
from .samples import groups

GROUPS = groups()


def run_group(options, number):
    """One group's outcomes. Each group starts at another sample, so that small ones are taken in their turn."""
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", category=UserWarning)
    torch.backends.mha.set_fastpath_enabled(False)  # it gives zeros at padded positions
    group = GROUPS[number]
    return [
        (group.source, mode, outcome, f"{sample.name} ({describe(sample)}): {reason}" if reason else "")
        for sample in itertools.islice(group.samples(), number % options.every, options.first, options.every)
        for mode, (outcome, reason) in judge(sample, options.engine).items()
    ]

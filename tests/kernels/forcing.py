"""Networks with a kernel at every site, whether it would win or not."""

import functools

import trtdsl as td
from trtdsl import kernels
from trtdsl.kernels import Hardware
from trtdsl.runtime.trial import trial
from trtdsl.tuning.sites import hardware_of

from . import emulator

# With few processors, a small picture gives each block several tiles.
HOPPER, AMPERE = Hardware(90, 3, 227 * 1024), Hardware(86, 3, 99 * 1024)


class _Portable(Hardware):
    has_wgmma = has_clusters = False


def local(portable=False):
    """This GPU. If `portable`, it is given the code and the shared memory of an Ampere card."""
    found = hardware_of(td.cuda.device())
    return _Portable(found.capability, found.processors, AMPERE.shared) if portable else found


def forced(network, hardware, pick=lambda fusion, tilings: tilings[0]):
    """`pick` may give None, to leave a site to TensorRT. The result's programs are simulated by the emulator."""

    def substitute(view):
        shapes = kernels.settled(view)
        tilings = {
            fusion: fusion.tilings(fusion.count // shapes.batch * shapes.usual, hardware)
            for fusion in kernels.find(view, shapes)
        }
        chosen = {fusion: pick(fusion, found) for fusion, found in tilings.items() if found}
        kept = kernels.exclusive(sorted(filter(chosen.get, chosen), key=lambda fusion: not fusion.parts))
        kernels.substitute(view, shapes, {fusion: chosen[fusion] for fusion in chosen if fusion in kept}, hardware)

    result = network._with(extra=substitute)
    for call in result._trace.graph.node_calls:
        if hasattr(call.kernel, "steps"):
            call.reference = functools.partial(emulator.run, call.kernel)
    return result


def steps(network):
    """The names of each program's kernels."""
    calls = network._trace.graph.node_calls
    return [[step.name for step in call.kernel.steps] for call in calls if hasattr(call.kernel, "steps")]


def on_the_gpu(network):
    """A function from a list of inputs to a list of outputs, with unwritten memory as NaN."""
    return trial(network.build(check=False, cache=False, progress=False).serialized, 0, pads=True).call

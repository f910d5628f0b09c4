"""A process to run programs in, since a faulty engine may crash its own."""

import contextlib
import multiprocessing

import torch

from .judging import Verdict


def serve(pipe):
    torch.set_num_threads(1)
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = pipe.recv()
            pipe.send(function(*arguments))


class Worker:
    """Its process is replaced when a program crashes it, hangs it or may have spoilt its CUDA context."""

    def __init__(self):
        self.process = None

    def call(self, function, *arguments):
        if self.process is None:
            context = multiprocessing.get_context("forkserver")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        self.pipe.send((function, arguments))
        try:
            result = self.pipe.recv() if self.pipe.poll(90) else Verdict("failed", "process", "it hangs")
        except (EOFError, ConnectionError):
            result = Verdict("failed", "process", "it crashed")
        if (
            isinstance(result, Verdict)
            and result.kind == "failed"
            and (result.where == "process" or "CUDA" in result.detail.upper())
        ):
            self.process.kill()
            self.process = None
        return result

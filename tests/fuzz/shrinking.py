"""Making a failing program as small as it can be while it still fails."""

from dataclasses import replace


def shrink(program, fails):
    """Takes the first simpler program that still fails, again and again."""
    tried = set()
    while True:
        for candidate in simpler(program):
            if candidate not in tried and is_valid(candidate):
                tried.add(candidate)
                if fails(candidate):
                    program = candidate
                    break
        else:
            return program


def is_valid(program):
    try:
        return bool(program.steps) and 0 not in program.outputs and all(x.numel() for x in program.on_torch())
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return False


def simpler(program):
    """Those that remove most come first."""
    outputs, numbers = program.outputs, range(1, len(program.steps) + 1)
    if len(outputs) > 1:
        yield from (pruned(program, [output]) for output in outputs)
        yield from (pruned(program, set(outputs) - {output}) for output in outputs)
    if program.declared != program.shape:
        yield replace(program, declared=program.shape)
    for number in reversed(numbers):
        for read in dict.fromkeys(program.steps[number - 1].reads):
            yield bypassed(program, number, read)
    first = program.on_torch()[1].shape
    fixed = all(not isinstance(size, tuple) for size in program.declared[1:])
    if fixed and first[0] == program.shape[0] and first != program.shape:  # start from the first step's result
        yield replace(bypassed(program, 1, 0), declared=(program.declared[0], *first[1:]), shape=tuple(first))
    if program.in_fp32:
        yield replace(program, in_fp32=())
    if program.output_dtype != "float32":
        yield replace(program, output_dtype="float32")
    if program.rewrites:
        yield replace(program, rewrites=False)


def bypassed(program, number, read):
    """With one of a step's inputs in the place of its result."""
    steps = tuple(step._replace(reads=tuple(read if i == number else i for i in step.reads)) for step in program.steps)
    return pruned(replace(program, steps=steps), {read if i == number else i for i in program.outputs})


def pruned(program, outputs):
    """With these outputs, and only the steps that they need."""
    needed = {0, *outputs}
    for number in range(len(program.steps), 0, -1):
        needed.update(program.steps[number - 1].reads if number in needed else ())
    renumbered = {old: new for new, old in enumerate(sorted(needed))}
    kept = [program.steps[old - 1] for old in sorted(needed) if old]
    return replace(
        program,
        steps=tuple(step._replace(reads=tuple(map(renumbered.get, step.reads))) for step in kept),
        outputs=tuple(sorted(map(renumbered.get, outputs))),
        in_fp32=tuple(renumbered[old] for old in program.in_fp32 if old in needed),
    )

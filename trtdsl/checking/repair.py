"""Safer forms of a network whose engine is wrong."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.wording import listed
from ..graph import Node, Trace


@dataclasses.dataclass(frozen=True)
class Repair:
    """Changes to the arguments of `td.trace`. The path "" stands for the model's own forward."""

    skipped: tuple[tuple[str, str], ...] = ()  # rewrites, each with a module's path
    in_fp32: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.skipped or self.in_fp32)

    def __str__(self) -> str:
        rewrites = listed([f"{rewrite} in {_named(path)}" for rewrite, path in self.skipped])
        parts = [f"without the rewrite {rewrites}"] * bool(self.skipped)
        return ", and ".join(parts + [f"with {listed(list(map(_named, self.in_fp32)))} in fp32"] * bool(self.in_fp32))

    def changes(self, trace: Trace, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that differ from those of this trace."""
        chosen, precision, modules = arguments["rewrites"], arguments["precision"], arguments["module_precision"]
        if "" in self.in_fp32:
            others = {"?*": precision} if any(call.path for call in trace.calls) else {}
            precision, modules = "fp32", others | modules
        # They come last, since the last pattern to match wins.
        modules = {path: name for path, name in modules.items() if path not in self.in_fp32}
        return {
            "rewrites": lambda site: chosen(site) and (site.rewrite, site.path) not in self.skipped,
            "precision": precision,
            "module_precision": modules | {path: "fp32" for path in self.in_fp32 if path},
        }

    def adding(self, skipped: Sequence[tuple[str, str]] = (), in_fp32: Sequence[str] = ()) -> "Repair":
        return Repair(tuple(dict.fromkeys([*self.skipped, *skipped])), tuple(dict.fromkeys([*self.in_fp32, *in_fp32])))


def _named(path: str) -> str:
    return path or "the model's own forward"


def safer_forms(repair: Repair, trace: Trace, suspects: Sequence[Node]) -> list[Repair]:
    """Further repairs of a trace, the cheapest first. The last has all that can be done at these nodes."""
    applied = [(site.rewrite, site.path) for site, is_applied in trace.sites.items() if is_applied]
    in_order = sorted(suspects, key=lambda node: node.place)
    nearby = [site for site in applied if site[1] in {node.path for node in suspects}]
    narrow = [node.path for node in in_order if node.origin.scope.precision != "fp32"]
    modules = [path for path in narrow if path]
    *partial, whole = (
        repair.adding(nearby),
        repair.adding(in_fp32=modules),
        repair.adding(applied),
        repair.adding(nearby, narrow),
    )
    forms = [*(form for form in dict.fromkeys(partial) if form != whole), whole]
    return [form for form in forms if form != repair]

"""The figures of an evaluation, and their table."""

from dataclasses import dataclass
from typing import NamedTuple

MOST_CLASSES = 100  # a table of more shows only the worst
WORST_CLASSES = 10
MOST_UNREAD = 5


class ClassScores(NamedTuple):
    """One class's figures. `labelled` counts its objects, or for a classifier its images."""

    label: int
    name: str
    labelled: int
    metrics: dict[str, float]


@dataclass
class Scores:
    """How well results agree with labels. Every metric runs from 0 to 1."""

    source: str  # the folder or file that was scored
    metrics: dict[str, float]
    classes: list[ClassScores]  # those that have labels
    pictures: int  # how many were scored
    unread: list[str]  # the images that had no result, and aren't in the figures
    notes: list[str]

    @property
    def labelled(self) -> int:
        """How many objects, or for a classifier images, the figures rest on."""
        return sum(each.labelled for each in self.classes)

    def __str__(self) -> str:
        classes, notes = self.classes, list(self.notes)
        if len(classes) > MOST_CLASSES:
            notes.append(f"of {len(classes)} classes, the {WORST_CLASSES} worst are shown")
            classes = sorted(classes, key=lambda each: list(each.metrics.values()))[:WORST_CLASSES]
        if self.unread:
            listed = ", ".join(self.unread[:MOST_UNREAD]) + ", ..." * (len(self.unread) > MOST_UNREAD)
            total = self.pictures + len(self.unread)
            notes.append(f"{len(self.unread)} of {total} images couldn't be read, and are left out: {listed}")
        table = [["class", "labels", *self.metrics]]
        for _, name, count, metrics in [(0, "all", self.labelled, self.metrics), *classes]:
            table.append(
                [name, str(count), *(f"{metrics[key]:.4f}" if key in metrics else "-" for key in self.metrics)]
            )
        widths = [max(map(len, column)) for column in zip(*table)]
        rows = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table)
        title = f"{self.pictures} image{'s' * (self.pictures != 1)} of {self.source}"
        return "\n".join([title, *rows, *(f"note: {note}" for note in notes)])

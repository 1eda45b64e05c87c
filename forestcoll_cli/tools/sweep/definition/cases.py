"""A sweep as a sequence of cases. They are made one at a time, so their number costs no memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

import orjson

from forestcoll_cli.support.errors import InputError
from forestcoll_cli.tools.sweep.definition.axes import Axis, Choice, Exclusion, Label, labels_of
from forestcoll_cli.tools.sweep.definition.spec import SweepSpec
from forestcoll_cli.tools.sweep.definition.topologies import Topologies
from forestcoll_cli.tools.sweep.kinds.registry import Kind
from forestcoll_cli.tools.sweep.tasks import Outcome, Status, Task, compiler_identity
from forestcoll_cli.topology.language.document import Value
from forestcoll_cli.topology.language.values import keys_of

SCHEDULES = "schedules"


class Case(NamedTuple):
    key: str
    """A digest of all that its result depends on."""
    work: Task | Outcome
    """An outcome, if the case could not even be put together."""


@dataclass(frozen=True)
class Sweep:
    path: Path
    spec: SweepSpec
    kind: Kind
    settings: dict[str, Value]
    """Those that are fixed."""
    topology: "Value | None"
    """The fixed one."""
    topologies: Topologies
    grids: list[list[Axis]]
    """One for each variant."""
    exclusions: list[Exclusion]

    @property
    def name(self) -> str:
        return self.spec.name or self.path.stem

    @cached_property
    def axes(self) -> dict[str, list[Label]]:
        return labels_of(self.grids)

    @cached_property
    def distinguishing_keys(self) -> list[str]:
        """The varied keys, but for those that have one value in each variant."""
        moving = {axis[0].key for grid in self.grids for axis in grid if len(axis) > 1}
        return [key for key in self.axes if key in moving or key == "variant"]

    @property
    def combinations(self) -> int:
        return sum(prod(map(len, grid)) for grid in self.grids)

    @cached_property
    def count(self) -> int:
        return sum(1 for _ in self.choices()) if self.exclusions else self.combinations

    def overridden(self, schedules: bool, time: float | None, memory: int | None) -> "Sweep":
        """With whichever of these are given in place of the file's own."""
        old = self.spec.limits
        limits = old.model_copy(update={"time": time or old.time, "memory": memory or old.memory})
        update = {"limits": limits, "schedules": schedules or self.spec.schedules}
        return replace(self, spec=self.spec.model_copy(update=update))

    def choices(self) -> Iterator[tuple[Choice, ...]]:
        """Those of each case, in the order of the rows: the last key changes fastest."""
        for grid in self.grids:
            places = {axis[0].key: place for place, axis in enumerate(grid)}
            rules = [
                [(places[key], labels) for key, labels in exclusion.items()]
                for exclusion in self.exclusions
                if exclusion.keys() <= places.keys()
            ]
            for choices in product(*grid):
                if not any(all(choices[at].label in out for at, out in rule) for rule in rules):
                    yield choices

    def cases(self) -> Iterator[Case]:
        for choices in self.choices():
            try:
                yield self._case(choices)
            except InputError as error:
                # A row is the same wherever the sweep was started from.
                reason = str(error)
                if self.path.parent.name:
                    reason = reason.replace(f"{self.path.parent}/", "")
                yield Case(_digest(reason), Outcome(Status.INVALID, reason))

    def _case(self, choices: tuple[Choice, ...]) -> Case:
        settings, source, changes = self.settings, self.topology, []
        for choice in sorted(choices, key=lambda choice: choice.key.count(".")):
            if choice.key == "topology":
                source = choice.value
            elif choice.key.partition(".")[0] in keys_of(self.kind.settings):
                settings = _with_setting(settings, choice.key, choice.value)
            elif choice.key != "variant":
                changes.append(choice)
        has_topology = self.kind.needs_topology or source or changes
        topology = self.topologies.data(source or {}, changes) if has_topology else None
        function, limits = self.kind.function, self.spec.limits
        key = _digest([compiler_identity(), function, settings, topology, self.spec.schedules])
        keep_as = f"{SCHEDULES}/{key[:16]}" if self.spec.schedules else None
        inputs = self.kind.settings, settings, topology
        return Case(key, Task(function, *inputs, keep_as, limits.time, limits.memory))


def _with_setting(settings: Value, key: str, value: Value) -> dict[str, Value]:
    if not isinstance(settings, dict):
        raise InputError(f"'{key}' needs 'key: value' pairs around it, not {settings!s:.80}")
    step, _, rest = key.partition(".")
    return settings | {step: _with_setting(settings.get(step, {}), rest, value) if rest else value}


def _digest(inputs: object) -> str:
    return sha256(orjson.dumps(inputs, option=orjson.OPT_SORT_KEYS)).hexdigest()

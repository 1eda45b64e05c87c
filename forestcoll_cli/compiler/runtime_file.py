"""A Program as the file, or the files, that its runtime loads."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forestcoll_cli.compiler.artifact import Artifact, no_rank_files, require_sound
from forestcoll_cli.ir.program import Program
from forestcoll_cli.targets.target import Target
from forestcoll_cli.verify.runtime_file import check_rank_file, verify_program, verify_runtime_file

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RuntimeFile(Artifact):
    program: Program
    target: Target
    box_of: Sequence[int]
    max_blocks: int

    def content(self, rank: int | None) -> Iterable[bytes]:
        if rank is None:
            return self.target.spell(self.program)
        if not self.target.has_rank_files:
            raise no_rank_files()
        return self.target.spell_rank(self.program, rank)

    def approve(self, draft: Path) -> bool:
        """From what was written alone: the proof is told nothing of the Program."""
        _log.info("proving what was written")
        verdict = verify_runtime_file(
            draft, self.target.runtime, box_of=self.box_of, max_blocks=self.max_blocks
        )
        require_sound(verdict.findings)
        return verdict.complete

    def approve_ranks(self, drafts: Mapping[int, Path]) -> bool:
        _log.info("proving the program")
        program, runtime = self.program, self.target.runtime
        verdict = verify_program(program, runtime, box_of=self.box_of, max_blocks=self.max_blocks)
        require_sound(verdict.findings)
        for rank, draft in drafts.items():
            require_sound(check_rank_file(draft, rank, program, runtime))
        return verdict.complete

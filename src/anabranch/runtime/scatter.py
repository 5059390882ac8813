"""A placement that runs its body for each item."""

from typing import Any

from anabranch.model.graph import Scatter
from anabranch.runtime.scattering import Scattering
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.runtime.stream import Streaming


async def run(strand: Strand, step: Step[Scatter]) -> Step[Any]:
    if strand.memo is None:
        scatter = step.placement
        strand.memo = (Streaming if scatter.sources or scatter.batch else Scattering)(strand, step)
    scattering: Scattering = strand.memo
    return await scattering.run()

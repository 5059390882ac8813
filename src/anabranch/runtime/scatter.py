"""A placement that runs its body for each item."""

from typing import Any

from anabranch.model.graph import CONCURRENCY, Scatter
from anabranch.runtime.scattering import Scattering
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.runtime.stream import Streaming


async def run(strand: Strand, step: Step[Scatter]) -> Step[Any]:
    if strand.memo is None:
        scatter, usual = step.placement, CONCURRENCY
        if scatter.concurrency is None and step.plan.under:
            from anabranch.runtime.remote.width import width  # most programs never load it

            usual = await width(strand, step)
        kind = Streaming if scatter.sources or scatter.batch else Scattering
        strand.memo = kind(strand, step, usual)
    scattering: Scattering = strand.memo
    return await scattering.run()

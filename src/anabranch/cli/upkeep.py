"""The commands that move runs between stores, and remove old ones."""

from argparse import Namespace

from anabranch.cli import report
from anabranch.cli.app import BUILT_IN, App
from anabranch.cli.exits import OK
from anabranch.cli.output import Streams, counted
from anabranch.cli.session import Session
from anabranch.cli.stopping import until_stopped
from anabranch.engine.upkeep import file_at
from anabranch.model.errors import UsageError, suggest
from anabranch.model.lifecycle import ENDS
from anabranch.stores import transfer


def export(args: Namespace, streams: Streams) -> int:
    session = Session(args, streams, App(args.app))
    if args.file == "-":
        raise UsageError("An export cannot go to standard output. Name a file.")

    async def work() -> int:
        async with session.open() as engine:
            await engine.export(args.id, args.file)
            size = file_at(args.file).stat().st_size
            if session.json:
                session.out.write_json({"id": args.id, "file": args.file, "size": size})
            else:
                session.out.write(f"Run {args.id} is in {args.file} ({_amount(size)}).")
            if session.stored(args.id).status not in ENDS:
                session.err.write(
                    "This store still has it. If it goes on both here and there, its remaining "
                    "steps run twice."
                )
        return OK

    return until_stopped(session, work)


def import_(args: Namespace, streams: Streams) -> int:
    """Add an exported run to the store."""
    session = Session(args, streams, App(args.app))
    with transfer.opened(file_at(args.file)):
        pass  # the wrong file is refused before a store is made

    async def work() -> int:
        async with session.open(create=True) as engine:
            session.add_built_in(BUILT_IN)
            run = await engine.import_run(args.file)
            session.err.write(f"Imported {args.file} into {session.path}.")
            report.tell(session, run)
        return OK

    return until_stopped(session, work)


def prune(args: Namespace, streams: Streams) -> int:
    session = Session(args, streams, App(args.app))

    async def work() -> int:
        async with session.open() as engine:
            if args.flow is not None and not engine.store.runs(flow=args.flow, limit=1):
                flows = sorted({run.flow for run in engine.store.runs(limit=200)})
                advice = f" {suggest(args.flow, flows)}" if flows else ""
                session.err.write(f"The store has no run of {args.flow!r}.{advice}")
            pruned = await engine.prune(
                args.older_than, status=args.status, flow=args.flow, dry_run=args.dry_run
            )
        what = f"{counted(pruned.runs, 'run')} and {counted(pruned.blobs, 'blob')}"
        if session.json:
            session.out.write_json({**pruned._asdict(), "dry_run": args.dry_run})
        elif not any(pruned):
            session.out.write("Nothing to remove.")
        elif args.dry_run:
            session.out.write(f"Without --dry-run this removes {what} ({_amount(pruned.size)}).")
        else:
            session.out.write(f"Removed {what} ({_amount(pruned.size)}). New runs reuse the space.")
        return OK

    return until_stopped(session, work)


def _amount(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)

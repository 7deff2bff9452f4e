"""shardkit demo."""

import os
import shlex
from pathlib import Path

import click

from shardkit._cli.shared import MAKE, PLACE, examples, show
from shardkit._cli.summaries import summary_lines
from shardkit._cli.verify import report_lines
from shardkit._errors import UsageError
from shardkit._terminal import columns

SECTION = MAKE
_MARK = ".shardkit-demo"


@click.command(epilog=examples("shardkit demo"))
@click.argument("out", type=PLACE, default="shardkit-demo")
def demo(out: str) -> None:
    """Make a few captioned videos; build, verify and read them.

    All goes in OUT (by default shardkit-demo), and nothing is downloaded.
    """
    import shardkit
    from shardkit.builders import build

    videos, dataset = Path(out, "videos"), Path(out, "dataset")
    _make_videos(Path(out), videos)
    show(
        [
            f"Videos and transcripts: {videos}",
            "",
            f"$ {shlex.join(['shardkit', 'build', str(videos), '-o', str(dataset)])}",
        ]
    )
    show(summary_lines(build(videos, dataset, progress=True)))
    show(["", f"$ {shlex.join(['shardkit', 'verify', str(dataset)])}"])
    report = shardkit.verify(dataset)
    show(report_lines(report))
    if not report.ok:
        click.get_current_context().exit(1)
    rows = shardkit.open(dataset)
    batch = rows.finish(next(iter(shardkit.Loader(rows, batch_size=2))))
    show(
        [
            "",
            f">>> ds = shardkit.open({str(dataset)!r})",
            ">>> ds.finish(next(iter(shardkit.Loader(ds, batch_size=2))))",
        ]
    )
    show(columns((key, value.dtype, value.shape) for key, value in batch.items()))


def _make_videos(root: Path, videos: Path) -> None:
    """Once, and never among a user's own files."""
    from shardkit.builders._demo import make_videos

    if not (root / _MARK).exists() and (videos.exists() or (root / "dataset").exists() or root.is_file()):
        raise UsageError(f"{root} holds files that are not the demo's; choose another folder")
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARK).touch()
    if not videos.exists():
        make_videos(root / ".videos")
        os.rename(root / ".videos", videos)

"""The progress bar behind `verbose`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, float], None]  # Told the stage's name, and the fraction of it that is done.


@contextmanager
def progress_bar(shown: bool) -> Iterator[Progress]:
    """Draw on stderr. A terminal's bar is wiped at the end; anything else gets one line, the last state."""
    if not shown:
        yield lambda stage, fraction: None
        return
    import rich.progress
    from rich.console import Console

    console = Console(stderr=True)
    with rich.progress.Progress(console=console, transient=console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)

"""Run the commands that the README and the tutorials show, and write their real output into those pages."""

import contextlib
import io
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from rvnn.cli import run

DOCS = Path(__file__).resolve().parent
REPLAYED = [DOCS.parent / "README.md", *sorted(DOCS.glob("tutorial-*.md"))]
_BLOCK = re.compile(r"```(python|console)\n(.*?)```(\n\n```text\n.*?```)?", re.DOTALL)


def _output(command: str) -> str:
    """Of `rvnn ...` or of `head -n N FILE`, with notices in their place."""
    words, printed = shlex.split(command), io.StringIO()
    if words[0] == "head":
        return "".join(Path(words[3]).read_text("utf-8").splitlines(True)[: int(words[2])])
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        if run(words[1:]) > 1:
            raise RuntimeError(f"{command} failed: {printed.getvalue()}")
    return printed.getvalue()


def replayed(page: str, figures: Path | None = None) -> str:
    """The page with its blocks run in turn, in an empty folder, and each followed by what it printed.

    Python's output goes in the text block after it, if there is one. The pictures that the page shows go to `figures`.
    """
    names: dict[str, object] = {}

    def replay(block: re.Match[str]) -> str:
        if block[1] == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(block[2], names)
            return f"```python\n{block[2]}```" + (f"\n\n```text\n{printed.getvalue()}```" if block[3] else "")
        commands = re.findall(r"^\$ (.*)", block[2], re.MULTILINE)
        return "```console\n" + "".join(f"$ {command}\n{_output(command)}" for command in commands) + "```"

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page = _BLOCK.sub(replay, page)
        for picture in Path().glob("*.png"):
            if figures and f"figures/{picture}" in page:
                shutil.copy(picture, figures)
    return page


if __name__ == "__main__":
    for page in REPLAYED:
        page.write_text(replayed(page.read_text("utf-8"), DOCS / "figures"), "utf-8")

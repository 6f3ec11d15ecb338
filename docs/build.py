"""Write what the manual takes from the product: the Python reference, and the output in the tutorials."""

import contextlib
import inspect
import io
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import rvnn
from rvnn.cli import run

DOCS = Path(__file__).resolve().parent
TUTORIALS = sorted(DOCS.glob("tutorial-*.md"))
_INTERNAL = re.compile(r"^_|^set_|_observations$")  # The last are for the commands, which read their own files.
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


def _entry(name: str, thing: object, level: int, text: str) -> str:
    signature = ""
    if callable(thing) and thing is not rvnn.InputError:
        given = inspect.signature(thing).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
        signature = name.rpartition(".")[2] + str(inspect.Signature(bare))
    body = "\n\n".join(filter(None, [re.sub(r"(.{90,}?,) ", r"\1\n    ", signature), text]))
    return f"{'#' * level} {name}\n\n```text\n{body}\n```\n"


def _members(kind: type) -> dict[str, object]:
    """The documented methods and properties that rvnn itself gives a class."""
    ours = [each for each in kind.__mro__ if each.__module__.startswith("rvnn")]
    names = sorted({name for each in ours for name in vars(each) if not _INTERNAL.search(name)})
    members = {name: getattr(kind, name) for name in names}
    return {
        name: each for name, each in members.items() if (callable(each) or isinstance(each, property)) and each.__doc__
    }


def reference() -> str:
    """What the two estimators share is described under the first."""
    parts, described = ["# Python reference\n\n`make docs` writes this page from the docstrings.\n"], set()
    for module in rvnn, rvnn.nn, rvnn.datasets:
        for name in module.__all__:
            if inspect.ismodule(thing := getattr(module, name)):
                continue
            text = inspect.cleandoc(thing.__doc__ or "")
            if thing is rvnn.RVNNRegressor:
                text = text.partition("\n")[0] + "\n\nIt has the parameters, attributes and methods of RVNNClassifier."
            parts.append(_entry(f"{module.__name__}.{name}", thing, 2, text))
            for key, member in _members(thing).items() if inspect.isclass(thing) else ():
                if (key, member.__doc__) not in described and key != "stage":
                    described.add((key, member.__doc__))
                    parts.append(_entry(f"{name}.{key}", member, 3, inspect.cleandoc(member.__doc__)))
    return "\n".join(parts)


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference(), "utf-8")
    for tutorial in TUTORIALS:
        tutorial.write_text(replayed(tutorial.read_text("utf-8"), DOCS / "figures"), "utf-8")

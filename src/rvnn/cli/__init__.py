"""The `rvnn` command. Results go to stdout; notices and errors go to stderr, one line each."""

import io
import os
import signal
import sys
import traceback
import warnings

from rvnn.cli.commands import app
from rvnn.cli.output import say
from rvnn.messages import InputError

BAD_INPUT = 2
CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE has ended
OUR_FAULT = 70  # EX_SOFTWARE, of sysexits.h


def _status(arguments: list[str] | None) -> int:
    try:
        app(arguments, prog_name="rvnn")
    except SystemExit as end:
        if isinstance(end.__context__, BrokenPipeError):  # Typer exits with 1, which `check` uses for a failed sensor.
            raise end.__context__ from None
        sys.stdout.flush()
        return int(end.code or 0)
    return 0


def run(arguments: list[str] | None) -> int:
    """Run one command, and return its exit status. With None, Typer takes the process's own, and expands wildcards on
    Windows, whose shells do not.
    """
    shown: set[str] = set()

    def notice(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            say(f"Note: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = notice
        try:
            return _status(arguments)
        except BrokenPipeError:
            return CLOSED_PIPE
        except MemoryError as error:
            say(f"Error: {str(error) or 'Out of memory. Use fewer rows (--max-rows) or columns (--drop).'}")
        except OSError as error:
            say(f"Error: {error.strerror or error.args[0]}: {error.filename}" if error.filename else f"Error: {error}")
        except InputError as error:
            say(f"Error: {error}")
        except Exception:
            traceback.print_exc()
            print(
                "This is a fault in rvnn, not in your input. Please report it, with the lines above.", file=sys.stderr
            )
            return OUR_FAULT
    return BAD_INPUT


def main() -> None:
    # Exiting by an exception lets a half-written file be removed.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    if (status := run(None)) == CLOSED_PIPE:  # Python would try the pipe again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)

"""The `rvnn` command. Results go to stdout; notices and errors go to stderr, one line each."""

import signal
import sys
import traceback
import warnings

from rvnn.cli.commands import app
from rvnn.messages import InputError

BAD_INPUT = 2
OUR_FAULT = 70  # EX_SOFTWARE, of sysexits.h


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    shown: set[str] = set()

    def notice(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"Note: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = notice
        try:
            app(arguments, prog_name="rvnn")
        except SystemExit as end:
            return int(end.code or 0)
        except MemoryError as error:
            print(f"Error: {str(error) or 'Out of memory. Use fewer rows or columns.'}", file=sys.stderr)
        except OSError as error:
            print(
                f"Error: {error.strerror}: {error.filename}" if error.filename else f"Error: {error}", file=sys.stderr
            )
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
            print(
                "This is a fault in rvnn, not in your input. Please report it, with the lines above.", file=sys.stderr
            )
            return OUR_FAULT
    return BAD_INPUT


def main() -> None:
    # Exiting by an exception lets a half-written file be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(run(sys.argv[1:]))

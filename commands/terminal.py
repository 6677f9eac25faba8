"""How the commands behave on a terminal: errors take one line, and long work shows its progress."""

import gc
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hmcn_core import Status


@contextmanager
def as_command() -> Iterator[None]:
    """End bad input, divergence, Ctrl-C and a closed pipe without a traceback."""
    gc.freeze()  # the collector need not search torch's modules again, which saves a quarter of a second
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's file name need not be ASCII
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, so stdout has to lead somewhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        sys.exit(130)


class ProgressLine:
    """A progress callback that keeps one live line with the time left, on a terminal only."""

    shown = 0.0  # when

    def __init__(self, label: str) -> None:
        self.label = label
        self.began = time.monotonic()

    def __call__(self, status: Status) -> None:
        """Show the share of the work that is done, and clear the line once all of it is."""
        done, loss, mean_return = status
        now = time.monotonic()
        if not sys.stderr.isatty() or done < 1 and now < self.shown + 0.1:
            return
        self.shown = now
        line = f"{self.label} {done:.0%}, {(now - self.began) * (1 / done - 1):.0f} s left"
        if loss is not None:
            line += f", loss {loss:.3g}, return {mean_return:.4g}"
        print(f"\r{line if done < 1 else '':70}\r", end="", file=sys.stderr, flush=True)

"""The `flowx` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would only note Ctrl-C, for when the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["flowx", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())

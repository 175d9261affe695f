"""The tenon command."""

import os
import subprocess
import sys

from ._library import IS_INSTALLED, PREFIX


def main() -> None:
    command = PREFIX / ("bin" if IS_INSTALLED else "build") / "tenon"
    if os.name == "nt":  # where exec returns before the program has ended
        sys.exit(subprocess.call([command, *sys.argv[1:]]))
    os.execv(command, ["tenon", *sys.argv[1:]])


if __name__ == "__main__":
    main()

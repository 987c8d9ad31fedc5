#!/usr/bin/env python
"""The wheel's `logosc` command: becomes the program that lies in the package."""

import os
import signal
import sys
from importlib.metadata import distribution

# Python ignores these two, and the program would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)

# Under this script's name, so that it looks for `hf` and `python3` in this environment too.
os.execv(str(distribution("logosc").locate_file("logosc/bin/logosc")), sys.argv)

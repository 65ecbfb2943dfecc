"""With this folder on PYTHONPATH, the wall clock is off by the seconds in the file that SHIFT names."""

import os
import time
from pathlib import Path

_true_time = time.time
time.time = lambda: _true_time() + float(Path(os.environ["SHIFT"]).read_text())

"""Run the arguments as a command, and then print a line with its seconds and its peak memory in MB.

A child process inherits its parent's peak RSS, so this parent imports almost nothing.
"""

import os
import sys
import time

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\n{time.perf_counter() - start} {usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024) / 1e6}")
sys.exit(status != 0)

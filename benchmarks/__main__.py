"""Run every speed benchmark, or the named ones: python -m benchmarks [NAME...]"""

import subprocess
import sys

BENCHMARK_NAMES = ("forest", "detector", "worker", "scale", "derive", "formats", "estimators", "files", "outputs")

# Each runs in its own process, because the peak memory reported for a child process starts at that of its parent.
for benchmark_name in sys.argv[1:] or BENCHMARK_NAMES:
    subprocess.run([sys.executable, "-m", f"benchmarks.{benchmark_name}"], check=True)
    print(flush=True)

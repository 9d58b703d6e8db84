"""The entry point of the child process that `start_worker_process` starts."""

import logging
import os
import pickle
import signal
import sys
import threading
import time

from streamrcf.worker.runtime.child_process import ChildArguments


def main() -> None:
    arguments: ChildArguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_after_parent_exits, args=(arguments.shutdown_timeout_s,), daemon=True).start()
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s streamrcf: %(message)s")
    logging.getLogger("streamrcf").setLevel(arguments.log_level)
    # Imported after the thread has started, so that the parent can stop this process during the slow imports.
    from streamrcf.worker.launcher import run_worker

    run_worker(arguments.settings, arguments.settings_source)


def _stop_after_parent_exits(shutdown_timeout_s: float) -> None:
    """Wait until standard input closes, request a shutdown, and kill the process group after the timeout."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(shutdown_timeout_s)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()

"""The streamrcf command, changed to send itself a signal in the middle of a checkpoint.

The environment variable CHECKPOINT_FAULT is "SIGNAL STEP". The signal follows that step of the first checkpoint that
merges chunks. A step that comes before the merge is known is interrupted in the checkpoint after that one.
"""

import os
import signal

from streamrcf.cli.main import main
from streamrcf.state.keys import SERIES_PREFIX, SeriesEntryKey, group_parts
from streamrcf.worker.scoring import scorer
from streamrcf.worker.scoring.checkpoint import write_checkpoint
from tests.support.faults.checkpoint_steps import CHECKPOINT_STEPS, FAULT_VARIABLE


class InterruptingProducer:
    """Replaces the producer during checkpoints, and follows their steps by the calls that it receives."""

    def __init__(self, signal_name, interrupted_step):
        self._signal = signal.Signals[signal_name]
        self._interrupted_step = interrupted_step
        self._has_merged_chunks = False

    async def write_checkpoint(self, processors, producer, commit):
        self._producer = producer
        self._remaining_steps = list(CHECKPOINT_STEPS)
        self._withheld_records = []

        async def commit_and_complete_step():
            await commit()
            self._complete_step()

        await write_checkpoint(processors, self, commit_and_complete_step)

    def add_records(self, partition, records):
        """Pass on the first half of `records`, and withhold the rest until the next flush."""
        series_entries = [(key, value) for key, value, _ in records if key.startswith(SERIES_PREFIX) and value]
        entry_keys = (SeriesEntryKey.decode(key) for key, _ in group_parts(series_entries))
        self._has_merged_chunks |= any(key.first_version < key.version for key in entry_keys)
        middle = len(records) // 2
        self._producer.add_records(partition, records[:middle])
        self._withheld_records.append((partition, records[middle:]))

    async def flush(self):
        if self._remaining_steps[0] in ("half_of_entries", "local_write"):
            await self._producer.flush()
            self._complete_step()
        while self._withheld_records:
            self._producer.add_records(*self._withheld_records.pop())
        offsets = await self._producer.flush()
        self._complete_step()
        return offsets

    def _complete_step(self):
        if self._remaining_steps.pop(0) == self._interrupted_step and self._has_merged_chunks:
            self._interrupted_step = None
            os.kill(os.getpid(), self._signal)


if __name__ == "__main__":
    scorer.write_checkpoint = InterruptingProducer(*os.environ[FAULT_VARIABLE].split()).write_checkpoint
    main()

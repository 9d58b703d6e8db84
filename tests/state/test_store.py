import shutil
from itertools import islice

import msgspec
import numpy as np
import pytest

from streamrcf.errors import StreamrcfError
from streamrcf.processing import memory_budget
from streamrcf.state import keys
from streamrcf.state.store import MARKER_FORMAT
from tests.support.partitions import (
    SMALL_DETECTOR,
    UNLIMITED_BYTES,
    InMemoryChangelog,
    PartitionOwner,
    generate_unkeyed_records,
)

# A zombie worker that stalled after this many checkpoint steps takes that many more before an offset commit fails.
REMAINING_STEP_COUNTS = {1: 2, 2: 1, 3: 0, 4: 1}


@pytest.mark.parametrize("seed", range(6))
def test_zombie_workers_that_resume_at_any_step_change_no_output(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(memory_budget, "MIN_MODEL_BYTES", 1)
    random = np.random.default_rng(seed)
    values = generate_unkeyed_records(seed, 250)
    expected = PartitionOwner(tmp_path / "reference", detector=SMALL_DETECTOR).process(values).index_by_id()
    directory = tmp_path / "0"
    owner = PartitionOwner(directory, detector=SMALL_DETECTOR)
    published = {}
    zombie_steps = []
    while (offset := owner.processor.next_offset) < len(values):
        output = owner.process(values[offset : offset + random.integers(1, 6)]).index_by_id()
        assert output.items() <= expected.items()
        published |= output
        if zombie_steps and random.random() < 0.3:
            list(zombie_steps.pop(random.integers(len(zombie_steps))))
        if random.random() < 0.75:
            owner.write_checkpoint()
            continue
        steps = owner.iter_checkpoint_steps()
        completed_count = random.integers(1, 5)
        list(islice(steps, completed_count))
        zombie_steps.append(islice(steps, REMAINING_STEP_COUNTS[completed_count]))
        next_directory = tmp_path / str(int(directory.name) + 1)
        if random.random() < 0.5:
            owner.database.close()
            shutil.copytree(directory, next_directory)
        directory = next_directory
        budget_bytes = random.choice([0, UNLIMITED_BYTES])
        owner = PartitionOwner(directory, owner.changelog, budget_bytes, detector=SMALL_DETECTOR)
    assert published == expected


def test_compaction_bounds_changelog_and_database(tmp_path):
    values = generate_unkeyed_records(0, 1200)
    owner = PartitionOwner(tmp_path, detector=SMALL_DETECTOR)
    changelog_sizes = []
    for start in range(0, len(values), 2):
        owner.process(values[start : start + 2])
        owner.write_checkpoint()
        if start % 100 == 0:
            records = owner.changelog.get_compacted_records()
            changelog_sizes.append(sum(len(key) + len(value) for _, key, value in records))
    assert max(changelog_sizes[-4:]) < 1.3 * max(changelog_sizes[2:6])
    changelog_keys = [key for _, key, _ in owner.changelog.get_compacted_records()]
    database_keys = [key for key, _ in owner.database.scan_prefix(keys.SERIES_PREFIX)]
    assert database_keys == sorted(key for key in changelog_keys if key.startswith(keys.SERIES_PREFIX))


def test_marker_of_newer_release_is_refused(tmp_path):
    version = MARKER_FORMAT.version + 1
    changelog = InMemoryChangelog()
    key = keys.build_versioned_key(keys.COMMIT_MARKER_PREFIX, 5)
    changelog.append([(key, bytes([version]) + msgspec.msgpack.encode({"new_field": 1}))])
    with pytest.raises(StreamrcfError, match=f"checkpoint marker has format version {version}"):
        PartitionOwner(tmp_path, changelog)


@pytest.mark.parametrize(
    ("prefix", "description"),
    [(keys.COMMIT_MARKER_PREFIX, "checkpoint marker"), (keys.MANIFEST_PREFIX, "manifest of checkpoint version 0")],
)
def test_undecodable_changelog_value_is_named_in_error(tmp_path, prefix, description):
    owner = PartitionOwner(tmp_path / "first")
    owner.write_checkpoint()
    records = [
        (offset, key, b"c" if key.startswith(prefix) else value) for offset, key, value in owner.changelog.records
    ]
    with pytest.raises(StreamrcfError, match=f"{description} in the changelog topic"):
        PartitionOwner(tmp_path / "second", InMemoryChangelog(records))

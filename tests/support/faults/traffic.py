"""A background producer of live input."""

import contextlib
import threading

from confluent_kafka import Producer

from tests.support.events import encode_keyed, encode_round_robin, generate_events
from tests.support.faults.output_audit import FAILOVER_CLIENT_CONFIG
from tests.support.waiting import DEFAULT_TIMEOUT_S

SERIES_COUNT = 24
INPUT_PARTITION_COUNT = 3
# These series are pods of two services, so the workers derive `memory:mean` and `memory:max` from them.
_MEMBER_NAMES = {f"s{index}": f'memory{{pod="pod-{index}",service="service-{index % 2}"}}' for index in range(6)}
# Past the detector's warm-up, so that any difference in what was learned shows in the scores.
_INITIAL_STEPS = 400
_STEPS_PER_SEND = 5
_STEPS_PER_INVALID_RECORD = 50
# Of every three phases of this length, one has records without keys.
_STEPS_PER_PHASE = 100


class TrafficGenerator(threading.Thread):
    """Sends keyed and unkeyed points, and some invalid records, every `interval_s`, and tells `audit` of each."""

    def __init__(self, app, audit, interval_s):
        super().__init__(daemon=True)
        self._app = app
        self._audit = audit
        self._interval_s = interval_s
        self._next_step = 0
        self._errors = []
        self._stop_event = threading.Event()
        self._send_lock = threading.Lock()
        self._producer = self._create_producer()

    def __enter__(self):
        self._send_steps(_INITIAL_STEPS)
        self.start()
        return self

    def __exit__(self, exception_type, *_):
        self._stop_event.set()
        self.join()
        if exception_type is None:
            self._flush_producer()

    def run(self):
        try:
            while not self._stop_event.wait(self._interval_s):
                with self._send_lock:
                    self._send_steps(_STEPS_PER_SEND)
        except Exception as error:
            self._errors.append(error)

    @contextlib.contextmanager
    def pause(self):
        """Deliver everything sent so far, and send nothing during the block."""
        with self._send_lock:
            self._flush_producer()
            yield
            # The block may have truncated or recreated the topic, which invalidates the producer's sequence numbers.
            self._producer = self._create_producer()

    def _create_producer(self):
        return Producer(self._app.kafka.get_client_config(**FAILOVER_CLIENT_CONFIG, **{"enable.idempotence": True}))

    def _send_steps(self, step_count):
        first_step = self._next_step
        self._next_step += step_count
        events = list(generate_events(SERIES_COUNT, step_count, first_step))
        for event in events:
            event["series"] = _MEMBER_NAMES.get(event["series"], event["series"])
        is_keyed = first_step // _STEPS_PER_PHASE % 3 != 2
        records = encode_keyed(events) if is_keyed else encode_round_robin(events, INPUT_PARTITION_COUNT)
        if first_step % _STEPS_PER_INVALID_RECORD == 0:
            records.append({"value": b"{invalid %d" % first_step})
        self._audit.expect_output(record["value"] for record in records)
        for record in records:
            self._producer.produce(self._app.input_topic, on_delivery=self._record_delivery, **record)
        self._producer.poll(0)

    def _record_delivery(self, error, _message):
        if error:
            self._errors.append(error)

    def _flush_producer(self):
        undelivered_count = self._producer.flush(DEFAULT_TIMEOUT_S)
        assert not undelivered_count and not self._errors, f"the traffic generator failed: {self._errors[:1]}"

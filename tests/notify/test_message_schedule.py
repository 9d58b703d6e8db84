from streamrcf.notify.message_schedule import MessageSchedule


def test_interval_doubles_in_a_storm_and_resets_after_it():
    schedule = MessageSchedule(group_wait_s=2, max_interval_s=60)
    message_times_s = []
    for now_s in [*range(183), 1000, 1001, 1002]:
        if schedule.is_due(now_s):
            schedule.record_message(now_s)
            message_times_s.append(now_s)
    assert message_times_s == [2, 6, 14, 30, 62, 122, 182, 1002]

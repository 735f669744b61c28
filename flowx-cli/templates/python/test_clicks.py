from datetime import datetime

from flowx.testkit import Harness

from clicks import Click, clicks_per_minute, count_clicks


def test_a_minute_counts_its_clicks_and_a_late_one_is_diverted() -> None:
    kit = Harness(clicks_per_minute)
    for time in ["12:00:05", "12:00:50", "12:01:30", "12:00:55"]:
        kit.push(Click("/", datetime.fromisoformat(f"2026-01-01T{time}Z")))
    kit.run()

    assert [tally.clicks for tally in kit.outputs(count_clicks)] == [2]
    assert [record.reason for record in kit.rejected()] == ["late"]

"""Sends a few clicks, and counts them. The stream and the journal are files in `.flowx`."""

import logging
from datetime import UTC, datetime, timedelta

import flowx

from clicks import Click, clicks_per_minute


def main() -> None:
    logging.basicConfig(level=logging.INFO)

    # Made-up input. The last click is too late for its window.
    now = datetime.now(UTC)
    ages = [("/", 200), ("/docs", 199), ("/", 130), ("/", 0), ("/", 600)]
    flowx.publish("clicks", [Click(page, now - timedelta(seconds=age)) for page, age in ages])

    # A service leaves out `until_caught_up`, and runs until it is stopped.
    flowx.Host(clicks_per_minute, side_output="table", until_caught_up=True).run()
    print("`flowx instances` lists the windows, and `flowx rejected` the late clicks.")


if __name__ == "__main__":
    main()

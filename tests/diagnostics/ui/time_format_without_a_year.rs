use flowx::prelude::*;

#[derive(Event)]
struct LogLine {
    #[event_time(format = "%b %e %H:%M:%S")]
    at: EventTime,
}

fn main() {}

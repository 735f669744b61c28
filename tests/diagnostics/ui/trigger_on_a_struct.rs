mod support;
use support::*;

#[stream_trigger("readings", window = "tumbling:1m")]
struct Readings;

fn main() {}

mod support;
use support::*;

struct Check;

#[capability("check", version = "1.0.0", effects = none, allow_impure = "")]
impl Check {
    fn run(&self, stats: &Stats) -> bool {
        stats.0 > 0
    }
}

fn main() {}

mod support;
use support::*;

struct Verdict;

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn run(&self, _: &Stats) -> Verdict {
        Verdict
    }
}

struct File;

#[capability("file", version = "1.0.0", effects = idempotent)]
impl File {
    fn run(&self, _: &Verdict) {}
}

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<Verdict> {
    flow.step::<Check>().step::<File>().returns()
}

fn main() {}

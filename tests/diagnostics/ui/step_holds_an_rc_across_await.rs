mod support;
use support::*;

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    async fn run(&self, _: &Stats) -> bool {
        let shared = std::rc::Rc::new(true);
        std::future::ready(()).await;
        *shared
    }
}

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<bool> {
    flow.step::<Check>().returns()
}

fn main() {}

mod support;
use support::*;

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    flow.switch::<IsBusy>(|cases| cases.case(true, |b| b.step::<Page>()).otherwise(|b| b.step::<Describe>()))
        .done()
}

fn main() {}

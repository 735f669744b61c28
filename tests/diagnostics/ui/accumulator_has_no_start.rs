mod support;
use support::*;

#[derive(flowx::fold::Merge, Serialize, Deserialize, JsonSchema)]
struct Totals(flowx::fold::Count);

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn add(&self, totals: &mut Totals, _: &Reading) {
        totals.0.add();
    }
}

fn main() {}

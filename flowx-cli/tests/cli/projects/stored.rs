//! Resumes a project from what format 2 has stored of every aggregate. The fixture may never change.

use super::CHECKOUT;
use crate::Desk;

#[test]
fn every_aggregate_goes_on_from_its_stored_accumulator() {
    let fixture =
        |name: &str| std::fs::read(format!("{CHECKOUT}/tests/fixtures/v2/project/{name}"));
    let finished = |stored: &[&str]| {
        let desk = Desk::with("p.toml", fixture("project.toml").unwrap());
        std::fs::create_dir(desk.path(".flowx")).unwrap();
        for name in stored {
            desk.write(&format!(".flowx/{name}"), fixture(name).unwrap());
        }
        let more =
            br#"{"shop":"a","day":"2026-01-01","n":4,"price":"0.25","at":"2026-01-01T00:00:40Z"}
{"shop":"a","day":"2026-01-01","n":0,"price":"0","at":"2026-01-01T00:01:00Z"}
"#;
        let records = [&fixture("sales.jsonl").unwrap(), &more[..]].concat();
        desk.write(".flowx/sales.jsonl", records);
        desk.run("run p.toml --until-caught-up").exits(0)
    };
    let resumed = finished(&["journal.sqlite"]);
    assert_eq!(
        resumed.rows("shop count sum total"),
        "a 3 7 2.85; b 1 8 9.99"
    );
    assert_eq!(resumed.out, finished(&[]).out);
}

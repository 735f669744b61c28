//! Runs each project that the manual shows, from its page, and the sample that needs no server.

use std::fs::read_to_string;

use super::CHECKOUT;
use crate::Desk;

const FILES: [(&str, &str); 4] = [
    (
        "sales.csv",
        "region,price,quantity,at\nnorth,2.50,3,2026-01-01T09:00:00Z\nsouth,1.10,2,2026-01-01T10:00:00Z\nnorth,1.00,3,2026-01-01T11:00:00Z\n",
    ),
    (
        "visits.jsonl",
        r#"{"Page URL":"/","visitor":{"city":"Bonn"},"at":"02.01.2026 10:30"}"#,
    ),
    (
        "orders.csv",
        "id,at\n1,2026-01-01T09:00:00Z\n2,2026-01-01T09:01:00Z\n",
    ),
    (
        "payments.csv",
        "id,at\n1,2026-01-01T09:10:00Z\n2,2026-01-01T09:20:00Z\n",
    ),
];

/// For each example of a page, some columns and the rows that have them. One that needs servers is only checked.
const PAGES: [(&str, &[(&str, &str)]); 6] = [
    (
        "README.md",
        &[("region orders revenue", "north 2 10.50; south 1 2.20")],
    ),
    (
        "docs/projects.md",
        &[
            ("region orders revenue", "north 2 10.50; south 1 2.20"),
            ("page city at", "/ Bonn 2026-01-02T09:30:00Z"),
            ("id", "2"),
            ("region sold", "north 6"),
        ],
    ),
    (
        "docs/sql.md",
        &[("region large place percent", "north 2 1 75; south 0 2 25")],
    ),
    (
        "docs/revisions.md",
        &[("window_revision sold", "0 3; 0 2; 0 3")],
    ),
    ("docs/project-connectors.md", &[("", "")]),
    ("docs/triggers.md", &[("", "")]),
];

#[test]
fn every_project_in_the_manual_gives_its_rows() {
    let desk = Desk::new();
    FILES.iter().for_each(|(name, text)| desk.write(name, text));
    for (page, results) in PAGES {
        let text = read_to_string(format!("{CHECKOUT}/{page}")).unwrap();
        let examples: Vec<_> = text
            .split("```toml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
            .collect();
        assert_eq!(examples.len(), results.len(), "{page}");
        for (example, (columns, rows)) in examples.into_iter().zip(results) {
            desk.write("p.toml", example);
            desk.run("check p.toml").exits(0);
            if !columns.is_empty() {
                assert_eq!(
                    desk.run("run p.toml --batch --print")
                        .exits(0)
                        .rows(columns),
                    *rows,
                    "{page}"
                );
            }
        }
    }
}

#[test]
fn the_sample_turns_csv_into_parquet() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("sales")).unwrap();
    for file in [
        "csv-to-parquet.toml",
        "sales/orders.csv",
        "sales/products.csv",
    ] {
        std::fs::copy(
            format!("{CHECKOUT}/samples/projects/{file}"),
            desk.path(file),
        )
        .unwrap();
    }
    desk.run("run csv-to-parquet.toml")
        .exits(0)
        .says("Read 6 records");
    let query = format!(
        "select date, category, orders, revenue from '{}/*/*.parquet' order by all",
        desk.path("revenue").display()
    );
    let wanted = [
        ["2026-03-01", "drinks", "2", "28.05"],
        ["2026-03-01", "kitchen", "1", "12.00"],
        ["2026-03-02", "drinks", "2", "16.60"],
    ];
    assert_eq!(flowx_tests::duckdb(&query), wanted);
}

//! A project's windows against DuckDB's, in a batch and as a stream.

use flowx_tests::duckdb;

use crate::Desk;

/// Unsorted, with nulls in the key and in every value, and one key whose values are all null.
const SALES: &str = "
    select to_timestamp(1767225600 + hash(n, 1) % 21600) + to_microseconds(n) as \"at\",
        case when hash(n, 2) % 9 > 0 then 'shop ' || hash(n, 3) % 7 end as shop,
        (hash(n, 4) % 2 = 0) as online,
        case when hash(n, 5) % 5 > 0 and shop <> 'shop 6' then ((hash(n, 6) % 2000000000000)::bigint - 900000000000) * 1000.01 end::decimal(18, 2) as price,
        case when hash(n, 7) % 4 > 0 then (hash(n, 8) % 41)::bigint - 10 end as quantity,
        case when hash(n, 9) % 3 > 0 then (hash(n, 10) % 1000)::double / 8 end as weight
    from range(6000) as given (n)";

/// Each as a project writes it, and as DuckDB does.
const AGGREGATES: [(&str, &str); 17] = [
    ("count(*)", "count(*)"),
    ("count(price)", "count(price)"),
    (
        "count(*) filter (where quantity > 5)",
        "count(*) filter (where quantity > 5)",
    ),
    ("sum(price)", "sum(price)"),
    ("sum(quantity)", "sum(quantity)"),
    ("sum(weight)", "sum(weight)"),
    (
        "sum(price * quantity)",
        "sum(price::decimal(30, 2) * quantity::int)",
    ),
    ("avg(quantity)", "sum(quantity)::double / count(quantity)"),
    ("avg(weight)", "sum(weight) / count(weight)"),
    (
        "avg(price)",
        "((2 * (sum(price) * 1000000)::hugeint + sign(sum(price)) * count(price)) // (2 * count(price)))::decimal(30, 0) * 0.000001",
    ),
    ("min(price)", "min(price)"),
    ("max(quantity)", "max(quantity)"),
    ("max(at)", "max(\"at\")"),
    ("first(price)", "arg_min(price, \"at\")"),
    ("last(quantity)", "arg_max(quantity, \"at\")"),
    ("approx_distinct(quantity)", "count(distinct quantity)"),
    ("min_by(quantity, at)", "arg_min(quantity, \"at\")"),
];

#[test]
fn windows_equal_a_group_by_in_duckdb_in_a_batch_and_as_a_stream_that_writes_nothing_twice() {
    let numbered = || AGGREGATES.iter().enumerate();
    let ours: String = numbered()
        .map(|(n, (ours, _))| format!("a{n} = '{ours}'\n"))
        .collect();
    let theirs: String = numbered()
        .map(|(n, (_, theirs))| format!(", {theirs} as a{n}"))
        .collect();
    let expected = format!(
        "select time_bucket(interval 1 hour, \"at\") as window_start, shop, online {theirs} from ({SALES}) where quantity is distinct from 0 group by all"
    );
    for (input, runs) in [
        ("sales.csv", &["--batch"][..]),
        ("sales.jsonl", &["", ""]),
        ("sales.parquet", &[""]),
    ] {
        let desk = Desk::new();
        // DuckDB writes a decimal to JSON by way of a float.
        let exact = if input.ends_with("jsonl") {
            "price::text as price"
        } else {
            "price as price"
        };
        duckdb(&format!(
            "copy (select * replace ({exact}) from ({SALES})) to '{}'",
            desk.path(input).display()
        ));
        let project = format!(
            "format = 1
            feeds.sales.file = '{input}'
            [flows.f]
            trigger = {{ source = 'sales', window = 'tumbling:1h', key = ['shop', 'online'], watermark = 'Off' }}
            fields = {{ at = 'time', shop = 'text?', online = 'bool', price = 'decimal(18, 2)?', quantity = 'int?', weight = 'float?' }}
            operators = [{{ filter = 'quantity is distinct from 0' }}]
            sinks.out.parquet = 'out'
            side_output = 'table'
            [flows.f.aggregates]\n{ours}"
        );
        desk.write("p.toml", project);
        for flags in runs {
            desk.run(&format!("run p.toml {flags}"))
                .exits(0)
                .says("diverted 0");
        }
        assert_eq!(desk.path(".flowx").exists(), runs != ["--batch"]);
        let written = format!(
            "select * exclude (window_end, window_partial) from '{}/*.parquet'",
            desk.path("out").display()
        );
        let differences = format!(
            "({written} except all {expected}) union all ({expected} except all {written})"
        );
        assert_eq!(duckdb(&differences), Vec::<Vec<String>>::new(), "{input}");
        let coverage = format!(
            "select count(*), count(*) > count(shop), count(*) > count(a3) from ({written})"
        );
        assert_eq!(duckdb(&coverage), [["96", "true", "true"]]);
    }
}

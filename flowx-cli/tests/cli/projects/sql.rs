//! Expressions, aggregates and queries.

use crate::Desk;

const HOURLY: &str = "trigger = { source = 'in', window = 'tumbling:1h' }";

fn timed(header: &str, rows: &[&str]) -> String {
    let rows = rows
        .iter()
        .enumerate()
        .map(|(second, row)| format!("2026-01-01T00:00:{second:02}Z,{row}\n"));
    format!("at,{header}\n{}", rows.collect::<String>())
}

#[test]
fn a_record_for_which_an_expression_fails_is_diverted_and_its_neighbours_are_not() {
    let records = "a,b,word\n6,3,1\n1,0,2\n9223372036854775807,2,3\n8,2,x\n-9223372036854775808,1,5\n-7,2,6\n";
    let flow = "trigger.source = 'in'
        fields = { a = 'int', b = 'int', word = 'text' }
        operators = [{ compute = { ratio = 'a / b', product = 'a * b', minus = '-a', number = 'cast(word as bigint)' } }]";
    let ran = Desk::with_flow(records, flow).batch().exits(1);
    assert_eq!(
        ran.rows("ratio product minus number"),
        "2 18 -6 1; -3 -14 7 6"
    );
    assert_eq!(ran.diverted(), ["stage_failed"; 4]);
}

#[test]
fn decimals_stay_exact_and_a_float_is_not_rounded_to_meet_one() {
    let records = r#"{"price":12345678901234567.89,"x":1e-20}
        {"price":0.1,"x":1e30}
        {"price":0.005,"x":1}
        {"price":"1e30","x":1}
        {"price":1,"x":0}"#;
    let flow = "trigger.source = 'in'
        fields = { price = 'decimal(20, 2)', x = 'float' }
        operators = [{ compute = { gross = 'price * 1.19', third = 'price / 3', positive = 'x > 0.0', some = 'coalesce(x, 0.5)', log = 'ln(x)' } }]";
    let ran = Desk::with_flow(records, flow).batch().exits(1);
    let wanted =
        "14691357892469135.7891 4115226300411522.630000 true 1e-20; 0.1190 0.033333 true 1e+30";
    assert_eq!(ran.rows("gross third positive some"), wanted);
    assert_eq!(ran.diverted(), ["malformed", "malformed", "stage_failed"]);
}

#[test]
fn the_other_folds_give_their_values() {
    let flow = format!(
        "{HOURLY}
        fields = {{ at = 'time', name = 'text', n = 'int?' }}
        [flows.f.aggregates]
        best = 'max_by(name, n)'
        two = 'top(name, n, 2)'
        median = 'approx_median(n)'
        high = 'approx_quantile(n, 1)'
        variance = 'var_pop(n)'
        deviation = 'stddev_samp(n)'
        buckets = 'histogram(n, -1, 2, 4)'
        least = 'min(name)'"
    );
    let ran = Desk::with_flow(&timed("name,n", &["b,2", "c,6", "a,", "d,4"]), &flow)
        .batch()
        .exits(0);
    let wanted = r#"c ["c","d"] 4.0 6.0 2.6666666666666665 2.0 [0,1,1,1] a"#;
    assert_eq!(
        ran.rows("best two median high variance deviation buckets least"),
        wanted
    );
}

#[test]
fn an_overflow_parks_its_window_wherever_it_happens_and_no_value_is_told() {
    let records = timed(
        "n,d",
        &["9223372036854775807,90000000000000000000000000000000000001"; 2],
    );
    for (computed, cause) in [
        ("aggregates.s = 'sum(n)'", "`s` overflows the type `int`"),
        (
            "aggregates.s = 'sum(d)'",
            "`s` overflows the type `decimal(38, 0)`",
        ),
        ("query = 'select sum(n) as s from input'", "overflows"),
        ("query = 'select sum(d) as s from input'", "overflows"),
        (
            "query = 'select sum(n) over () as s from input'",
            "overflows",
        ),
        ("query = 'select n + n as s from input'", "overflows"),
        (
            "query = 'select count(*) as s from input where n * 2 < (select min(n + 1) from input)'",
            "overflows",
        ),
    ] {
        let flow = format!(
            "{HOURLY}\nfields = {{ at = 'time', n = 'int', d = 'decimal(38, 0)' }}\n{computed}"
        );
        let ran = Desk::with_flow(&records, &flow)
            .batch()
            .exits(4)
            .says(cause)
            .says("1 window parked");
        assert_eq!(ran.out, "", "{computed}");
        assert!(
            !ran.err.contains("92233720") && !ran.err.contains("9000000"),
            "{}",
            ran.err
        );
    }
}

#[test]
fn a_query_groups_joins_a_static_table_and_has_subqueries() {
    let desk = Desk::with_flow(
        &timed("shop,n,x", &["a,1,1e-20", "b,5,1e30", "a,2,1", "c,4,0"]),
        &format!(
            "{HOURLY}
            fields = {{ at = 'time', shop = 'text', n = 'int', x = 'float' }}
            query = '''
                with totals as (select shop, sum(n) as total, sum(distinct n % 2) as odd from input where x > 0.0 group by shop having sum(n) > 1)
                select city, total, odd, total - (select min(n) from input) as above, sum(total) over (order by total) as running
                from totals join shops using (shop) order by total desc'''
            [statics.shops]
            file = 'shops.csv'
            fields = {{ shop = 'text', city = 'text' }}"
        ),
    );
    desk.write("shops.csv", "shop,city\na,Oslo\nb,Rome\nc,Bern\n");
    assert_eq!(
        desk.batch().exits(0).rows("city total odd above running"),
        "Rome 5 1 4 8; Oslo 3 1 2 3"
    );
}

#[test]
fn a_query_that_needs_too_much_memory_parks_its_window_until_it_is_given_more() {
    let flow = |memory: &str| {
        let query = "select count(distinct a.n * 10000 + b.n * 100 + c.n) as triples from input a, input b, input c";
        format!(
            "{HOURLY}\nfields = {{ at = 'time', n = 'int' }}\nquery = '{query}'\nquery_memory = '{memory}'"
        )
    };
    let numbers: Vec<_> = (0..40).map(|n| n.to_string()).collect();
    let desk = Desk::with_flow(
        &timed("n", &Vec::from_iter(numbers.iter().map(String::as_str))),
        &flow("64KiB"),
    );
    desk.run("run p.toml")
        .exits(1)
        .says("`query_memory`")
        .says("1 window parked");
    desk.write_flow(&flow("64MiB"));
    let parked = desk.json("instances");
    desk.run(&format!("redrive {}", parked[0]["id"].as_str().unwrap()))
        .exits(0);
    assert_eq!(desk.run("run p.toml").exits(0).rows("triples"), "64000");
}

#[test]
fn a_lookup_rejects_drops_or_keeps_what_its_table_lacks() {
    for (missing, code, rows) in [
        ("reject", 1, "a 1.50"),
        ("drop", 0, "a 1.50"),
        ("null", 0, "a 1.50; z null; null null"),
    ] {
        let flow = format!(
            "trigger.source = 'in'
            fields = {{ sku = 'text?' }}
            operators = [{{ lookup = 'prices', on = 'sku', missing = '{missing}' }}]
            [statics.prices]
            file = 'prices.csv'
            fields = {{ price = 'decimal(5, 2)', sku = 'text?' }}"
        );
        let desk = Desk::with_flow("{\"sku\":\"a\"}\n{\"sku\":\"z\"}\n{}\n", &flow);
        desk.write("prices.csv", "sku,price\na,1.5\n,9\n");
        assert_eq!(desk.batch().exits(code).rows("sku price"), rows);
    }
}

#[test]
fn lengths_of_time_and_ranks_are_compared_and_computed_as_numbers_are() {
    let records = "at,ordered\n2026-01-04T00:00:00Z,2026-01-01T00:00:00Z\n2026-01-04T00:00:01Z,2026-01-03T12:00:00Z\n";
    let flow = format!(
        "{HOURLY}
        fields = {{ at = 'time', ordered = 'time' }}
        event_time = 'at'
        operators = [{{ compute.slow = \"at - ordered > interval '2 days' and at < timestamp '8000-01-01 00:00:00'\" }}]
        query = '''
            select slow, at - ordered between interval '1 hour' and interval '1 day' as quick, extract(epoch from at - ordered) as seconds,
                rank() over (order by at) - rank() over (order by ordered desc) as moved, 3 / row_number() over (order by at) as share
            from input order by at'''"
    );
    let ran = Desk::with_flow(records, &flow).batch().exits(0);
    assert_eq!(
        ran.rows("slow quick seconds moved share"),
        "true false 259200.0 -1 3; false true 43201.0 1 1"
    );
}

#[test]
fn a_record_cannot_ask_for_all_the_memory() {
    let flow = "trigger.source = 'in'\nfields.n = 'int'\noperators = [{ compute.padded = \"lpad('7', n, '0')\" }]";
    let ran = Desk::with_flow("n\n3\n9223372036854775807\n-1\n", flow)
        .batch()
        .exits(1);
    assert_eq!(ran.rows("padded"), "007");
    assert_eq!(ran.diverted(), ["stage_failed"; 2]);
    assert!(!ran.err.contains("panicked"), "{}", ran.err);
}

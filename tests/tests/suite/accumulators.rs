//! The built-in accumulators: their results, their merging, and their stored forms.

use flowx::fold::*;
use flowx::{Date, Decimal, EntryId, Record};
use flowx_engine::data::{decode, encode};
use flowx_tests::TestPostgres;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::*;

/// Folds the items in parts of this size, and merges those after each has been stored and emitted.
fn in_parts<A, T>(items: &[T], size: usize, add: impl Fn(&mut A, &T)) -> A
where
    A: Default + Merge + Serialize + DeserializeOwned,
{
    let mut whole = A::default();
    for items in items.chunks(size) {
        let mut part = A::default();
        items.iter().for_each(|item| add(&mut part, item));
        let stored: A = decode(&encode(&part).unwrap()).unwrap();
        whole.merge(serde_json::from_str(&serde_json::to_string(&stored).unwrap()).unwrap());
        whole = decode(&encode(&whole).unwrap()).unwrap();
    }
    whole
}

fn decimal(text: &str) -> Decimal {
    Decimal::from_str_exact(text).unwrap()
}

#[test]
fn a_decimal_sum_is_exact_or_none() {
    let sum = |values: &[Decimal]| {
        in_parts(values, 2, |sum: &mut DecimalSum, value| sum.add(*value)).value()
    };
    assert_eq!(sum(&[]), Some(Decimal::ZERO));
    assert_eq!(
        sum(&["0.1", "0.20", "12345678901234567.89"].map(decimal)),
        Some(decimal("12345678901234568.19"))
    );
    assert_eq!(
        sum(&[Decimal::MAX, Decimal::MAX, -Decimal::MAX]),
        Some(Decimal::MAX)
    );
    assert_eq!(sum(&[Decimal::MAX, decimal("0.1")]), None);
    assert_eq!(
        sum(&[Decimal::MAX, Decimal::new(1, 28), -Decimal::MAX]),
        None
    );
    let mean = |values: &[Option<Decimal>]| {
        in_parts(values, 2, |mean: &mut DecimalMean, value| mean.add(*value)).value()
    };
    assert_eq!(mean(&[None]), None);
    assert_eq!(
        mean(&[Some(decimal("1.10")), None, Some(decimal("2.20"))]),
        Some(decimal("1.65"))
    );
}

#[test]
fn a_variance_keeps_its_precision_far_from_zero() {
    let values = [4.0, 7.0, f64::NAN, 13.0, 16.0].map(|value| value + 1e9);
    for size in [1, 2, 5] {
        let variance = in_parts(&values, size, |variance: &mut Variance, value| {
            variance.add(*value)
        });
        assert_eq!(
            (variance.population(), variance.sample()),
            (Some(22.5), Some(30.0))
        );
    }
    let mut variance = Variance::default();
    assert_eq!(variance.population(), None);
    variance.add(1.0);
    assert_eq!(
        (variance.population(), variance.sample()),
        (Some(0.0), None)
    );
    variance.add(f64::INFINITY);
    assert_eq!(variance.sample(), Some(f64::INFINITY));
}

#[test]
fn quantiles_are_within_one_percent_however_they_are_merged() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut values: Vec<f64> = (0..20_000)
        .map(|_| (rng.f64() * 12.0).exp() - 20.0)
        .collect();
    let [whole, by_fifties, by_thousands] = [20_000, 50, 1_000].map(|size| {
        in_parts(&values, size, |quantiles: &mut Quantiles, value| {
            quantiles.add(*value)
        })
    });
    values.sort_by(f64::total_cmp);
    for fraction in [0.0, 0.01, 0.25, 0.5, 0.95, 0.999, 1.0] {
        let exact = values[(fraction * 19_999.0) as usize];
        let estimate = whole.at(fraction).unwrap();
        assert!(
            (estimate - exact).abs() <= exact.abs() * 0.01,
            "{estimate} for {exact}"
        );
        assert_eq!(
            [by_fifties.at(fraction), by_thousands.at(fraction)],
            [Some(estimate); 2]
        );
    }
    let few = in_parts(
        &[3.5, f64::NAN, 1.5, f64::INFINITY, 2.5],
        2,
        |quantiles: &mut Quantiles, value| quantiles.add(*value),
    );
    assert_eq!(
        [0.5, 1.0, 1.5].map(|fraction| few.at(fraction)),
        [Some(2.5), Some(3.5), None]
    );
    assert_eq!(Quantiles::default().at(0.5), None);
}

#[test]
fn a_distinct_count_is_exact_up_to_its_limit_and_then_close() {
    let count = |distinct: u32, size| {
        let values: Vec<_> = (0..2 * distinct)
            .map(|n| Some(n % distinct))
            .chain([None])
            .collect();
        let count = in_parts(&values, size, |count: &mut Distinct, value| {
            count.add(value)
        });
        (count.value(), count.is_exact())
    };
    assert_eq!([count(0, 1), count(1_000, 300)], [(0, true), (1_000, true)]);
    for distinct in [1_001, 40_000] {
        let (estimate, is_exact) = count(distinct, 100_000);
        assert!(
            !is_exact && estimate.abs_diff(distinct.into()) < u64::from(distinct) / 20,
            "{estimate}"
        );
        assert_eq!(
            [count(distinct, 700), count(distinct, 9_000)],
            [(estimate, false); 2]
        );
    }
}

#[test]
fn the_best_records_win_and_the_earlier_of_equals() {
    let scores = [
        (5, 2.0),
        (4, 9.0),
        (3, f64::NAN),
        (2, 2.0),
        (1, -1.0),
        (0, 7.0),
    ];
    let records = scores
        .map(|(second, score)| Record::new((second, score), at(second), EntryId::new(1, 0).into()));
    type Best = (Top<i64, 3>, MinBy<i64>, MaxBy<i64>);
    for size in [1, 4, 6] {
        let (top, least, greatest) = in_parts(&records, size, |best: &mut Best, record| {
            best.0.add(record, record.1, |record| record.0);
            best.1.add(record, record.1, |record| record.0);
            best.2.add(record, record.1, |record| record.0);
        });
        assert_eq!(
            top.iter().collect::<Vec<_>>(),
            [(9.0, &4), (7.0, &0), (2.0, &2)]
        );
        assert_eq!(
            (least.value(), greatest.value()),
            (Some((-1.0, &1)), Some((9.0, &4)))
        );
    }
}

#[test]
fn histograms_merge_on_the_bounds_that_they_share() {
    let of = |bounds: &[f64], values: &[f64]| {
        let mut histogram = Histogram::new(bounds.iter().copied());
        values.iter().for_each(|value| histogram.add(*value));
        histogram
    };
    let mut all = Histogram::default();
    all.merge(of(&[10.0, 1.0, 5.0], &[1.0, 1.5, 10.0, 11.0, f64::NAN]));
    assert_eq!(
        all.buckets().collect::<Vec<_>>(),
        [(1.0, 1), (5.0, 1), (10.0, 1), (f64::INFINITY, 1)]
    );
    all.merge(of(&[5.0, 20.0], &[0.0, 15.0]));
    assert_eq!(
        all.buckets().collect::<Vec<_>>(),
        [(5.0, 3), (f64::INFINITY, 3)]
    );
}

/// These were written by the first version that had them, and must read alike in every later one.
#[test]
fn stored_forms_stay_readable() {
    type All = (
        (DecimalMean, Variance, Histogram),
        (Quantiles, Quantiles),
        (Distinct, Distinct<2>, MaxBy<u8>),
    );
    let ((mean, variance, histogram), (few, many), (mut exact, mut sketched, best)): All =
        serde_json::from_str(include_str!("../../fixtures/accumulators.json")).unwrap();
    assert_eq!(
        (mean.value(), variance.sample()),
        (Some(decimal("1.5")), Some(2.0))
    );
    assert_eq!(histogram.buckets().next(), Some((1.0, 1)));
    assert_eq!(
        (few.at(1.0), many.at(0.5).map(f64::round)),
        (Some(2.0), Some(100.0))
    );
    assert_eq!(best.value(), Some((2.0, &9)));
    // The same values again change nothing, so their hashes are as they were.
    exact.add("a");
    (0..5).for_each(|n| sketched.add(&n));
    assert_eq!((exact.value(), sketched.value()), (1, 5));
}

#[tokio::test(flavor = "multi_thread")]
async fn decimals_json_and_dates_are_stored_and_read_back_on_both_databases() {
    let server = TestPostgres::start();
    let tables = [
        (
            World::postgres(&server.url()).await,
            "create table kept (amount numeric, note jsonb, day date, other json)",
        ),
        (
            World::sqlite().await,
            "create table kept (amount text, note text, day text, other text)",
        ),
    ];
    for (
        World {
            database,
            directory: _directory,
            ..
        },
        table,
    ) in tables
    {
        database.setup(table).await.unwrap();
        let amount = decimal("-12345678901234567.890");
        let note = json!({ "name": "it's \"so\"", "list": [1, 2.5, null] });
        let day = at(-1).date_in("Asia/Tokyo").unwrap();
        let insert = "insert into kept values ($1, $2, $3, $2)";
        database
            .execute(insert, (amount, &note, day))
            .await
            .unwrap();
        database
            .execute(
                insert,
                (None::<Decimal>, None::<Value>, Date::constant(1969, 7, 20)),
            )
            .await
            .unwrap();
        let rows = database
            .query(
                "select *, cast(day as text) from kept order by kept.day desc",
                (),
            )
            .await
            .unwrap();
        assert_eq!(
            rows[0].get::<Decimal>(0).unwrap().to_string(),
            "-12345678901234567.890"
        );
        assert_eq!(
            [1, 3].map(|column| rows[0].get::<Value>(column).unwrap()),
            [note.clone(), note]
        );
        assert_eq!(rows[0].get::<String>(4).unwrap(), "2026-01-01");
        assert_eq!(rows[0].get::<Date>(2).unwrap(), day);
        assert_eq!(rows[1].get::<Date>(2).unwrap().to_string(), "1969-07-20");
        assert_eq!(rows[1].get::<Option<Decimal>>(0).unwrap(), None);
    }
}

//! Files as a feed.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use flowx_hosting::testkit::{FeedFixture, check_feed};
use flowx_hosting::{DecimalMark, FileFeed};
use flowx_tests::duckdb;
use tempfile::{TempDir, tempdir};

use super::*;

fn csv(numbers: impl IntoIterator<Item = i64>) -> String {
    let rows = numbers.into_iter().map(|n| format!("{n},x,{}\n", at(n)));
    format!("n,text,at\n{}", String::from_iter(rows))
}

/// The file appears whole.
fn put(folder: impl AsRef<Path>, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.as_ref().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path.with_extension("tmp"), content).unwrap();
    fs::rename(path.with_extension("tmp"), path).unwrap();
}

fn watched(folder: impl AsRef<Path>) -> FileFeed {
    FileFeed::new(folder.as_ref()).watch_settled(Duration::ZERO)
}

struct Folders(TempDir, fn(FileFeed) -> FileFeed);

impl FeedFixture for Folders {
    type Feed = FileFeed;

    async fn feed(&self, place: &str) -> FileFeed {
        self.1(FileFeed::new(self.0.path().join(place)))
    }

    async fn add(&self, place: &str, numbers: &[u64]) {
        put(
            &self.0,
            &format!("{place}/{}.csv", numbers[0]),
            csv(numbers.iter().map(|n| *n as i64)),
        );
    }
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    check_feed(&Folders(tempdir().unwrap(), |feed| feed)).await;
    check_feed(&Folders(tempdir().unwrap(), |feed| {
        feed.watch_settled(Duration::from_millis(50))
    }))
    .await;
}

#[tokio::test]
async fn every_format_is_read_in_order_of_name_and_once() {
    let folder = tempdir().unwrap();
    let root = folder.path().display();
    let formats = [
        "csv'",
        "csv.gz'",
        "jsonl' (format json)",
        "json.gz' (format json, array true)",
        "parquet'",
        "zstd' (format parquet, compression zstd)",
    ];
    let copies = (7..).zip(formats).map(|(n, format)| {
        format!("copy (select {n} as n, 'x' as text, to_timestamp(1767225600 + {n}) as \"at\") to '{root}/part-{n}.{format};")
    });
    duckdb(&String::from_iter(copies));
    assert!(
        std::process::Command::new("gzip")
            .arg(folder.path().join("part-11.parquet"))
            .status()
            .unwrap()
            .success()
    );
    for ignored in ["_SUCCESS", ".hidden/a.csv", "b.csv.part", "~$c.csv"] {
        put(&folder, ignored, csv([99]));
    }
    put(&folder, "empty.csv", "");

    let fed = Fed::by(FileFeed::new(folder.path())).await;
    fed.catch_up().await.unwrap();
    fed.catch_up().await.unwrap();
    assert_eq!(
        fed.rows::<Reading>(),
        Vec::from_iter((7..=12).map(|n| reading(n, "x")))
    );
    let by_pattern = Fed::by(FileFeed::new(folder.path().join("*.csv*"))).await;
    assert_eq!(by_pattern.catch_up().await.unwrap(), [7, 8]);
    let nothing = Fed::by(FileFeed::new(folder.path().join("*.xml"))).await;
    assert_says(
        &nothing.catch_up().await.unwrap_err(),
        &["there is no file at", "*.xml"],
    );
}

#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
struct Sale {
    #[event_time]
    sold_at: EventTime,
    payload: String,
    count: Option<u64>,
    price: Decimal,
    is_new: bool,
}

copying!(copy_sales, Sale);

async fn sales(
    content: impl AsRef<[u8]>,
    with: fn(FileFeed) -> FileFeed,
) -> Result<Vec<Sale>, Error> {
    let folder = tempdir().unwrap();
    put(&folder, "sales.csv", content);
    let fed = Fed::by(with(FileFeed::new(folder.path().join("sales.csv")))).await;
    fed.world.catch_up(copy_sales).await.map(|()| fed.rows())
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_records_of_a_clean_one() {
    let clean = "sold_at,payload,count,price,is_new\n\
        2026-01-01T00:00:00Z,007 é,9007199254740993,1234567890123456.789,true\n2026-01-02T00:00:00Z,N/A,,-0.50,false\n";
    let saved = "Sales report\r\n\r\nSold At; Payload ;COUNT;Price;Is New;Other\r\n\
        01.01.2026 00:00;007 é;9007199254740993,0;1.234.567.890.123.456,789;YES;\r\n;;;;;\r\n02.01.2026 00:00;\"N/A\";N/A;(0,50 €);0;x\r\n";
    let expected = sales(clean, |feed| feed).await.unwrap();
    assert_eq!(
        (expected[0].count, expected[0].price.to_string()),
        (Some(9_007_199_254_740_993), "1234567890123456.789".into())
    );
    assert_eq!((&*expected[1].payload, expected[1].count), ("N/A", None));

    let utf_16: Vec<u8> = format!("\u{feff}{saved}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(sales(utf_16, |feed| feed).await.unwrap(), expected);
    let latin: Vec<u8> = clean.chars().map(|letter| letter as u8).collect();
    assert_says(
        &sales(latin.clone(), |feed| feed).await.unwrap_err(),
        &["sales.csv, line 2", "`.encoding(\"windows-1252\")`"],
    );
    assert_eq!(
        sales(latin, |feed| feed.encoding("windows-1252").unwrap())
            .await
            .unwrap(),
        expected
    );

    let doubtful = "sold_at,payload,price,is_new\n2026-01-01,a,\"1,234\",true\n";
    assert_says(
        &sales(doubtful, |feed| feed).await.unwrap_err(),
        &["line 2", "price", "`.decimal`"],
    );
    assert_eq!(
        sales(doubtful, |feed| feed.decimal(DecimalMark::Point))
            .await
            .unwrap()[0]
            .price,
        Decimal::from(1234)
    );
}

#[tokio::test]
async fn a_file_that_lacks_columns_is_refused_by_column_and_a_bad_row_goes_to_the_side_output() {
    let error = sales("sold_at,Price,price \u{a0}$\n2026-01-01,1,2\n", |feed| feed)
        .await
        .unwrap_err();
    assert_eq!(error.code(), Code::SourceUnusable);
    assert_says(
        &error,
        &[
            "sales.csv",
            "`payload` is a field",
            "`is_new` is a field",
            "`price` could be any",
        ],
    );

    let folder = tempdir().unwrap();
    put(
        &folder,
        "a.csv",
        csv([1, 2, 3, 4])
            .replace("2,x", "2,x,y")
            .replace("3,x", "three,x"),
    );
    let fed = Fed::by(FileFeed::new(folder.path())).await;
    assert_eq!(fed.catch_up().await.unwrap(), [1, 4]);
    let rejected = fed.world.rejected.all();
    assert_says(
        &String::from_utf8_lossy(&rejected[0].raw()),
        &["a.csv, line 3: 2,x,y,"],
    );
    assert_says(&String::from_utf8_lossy(&rejected[1].raw()), &["\"three\""]);
}

#[tokio::test]
async fn a_stop_inside_a_file_resumes_at_its_row() {
    let folder = tempdir().unwrap();
    // The byte that is not UTF-8 lies beyond several commits.
    put(
        &folder,
        "a.csv",
        [
            csv(1..=30_000).as_bytes(),
            b"30001,\xe9,2026-01-02T00:00:00Z\n",
        ]
        .concat(),
    );
    let mut fed = Fed::by(FileFeed::new(folder.path())).await;
    assert_says(&fed.catch_up().await.unwrap_err(), &["line 30002"]);
    assert!(fed.world.count("select tail from flowx_spool").await > 10_000);
    fed.replace_feed(FileFeed::new(folder.path()).encoding("latin1").unwrap());
    assert_eq!(fed.catch_up().await.unwrap(), Vec::from_iter(1..=30_001));
}

#[tokio::test]
async fn a_file_that_changes_after_it_was_read_stops_the_feed() {
    let folder = tempdir().unwrap();
    put(&folder, "a.csv", csv([1, 2]));
    let fed = Fed::by(watched(&folder)).await;
    fed.catch_up().await.unwrap();
    put(&folder, "a.csv", csv([1, 2]));
    assert_eq!(
        fed.catch_up().await.unwrap(),
        [1, 2],
        "the same content is no change"
    );

    put(&folder, "a.csv", csv([1, 2, 3]));
    let error = fed.catch_up().await.unwrap_err();
    assert_eq!(error.code(), Code::Rewound);
    assert_says(
        &error,
        &["a.csv has changed since 2 of its rows", "flowx accept-loss"],
    );
    fed.accept_loss().await;
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2, 3]);

    put(&folder, "a.csv", csv([1, 2, 4]));
    assert_says(&fed.catch_up().await.unwrap_err(), &["a.csv has changed"]);
}

#[tokio::test]
async fn a_file_that_is_moved_or_comes_back_is_not_read_again_and_a_new_one_under_its_name_is() {
    let folder = tempdir().unwrap();
    put(&folder, "a.csv", csv([1]));
    let fed = Fed::by(watched(&folder)).await;
    fed.catch_up().await.unwrap();
    fs::rename(folder.path().join("a.csv"), folder.path().join("done.csv")).unwrap();
    assert_eq!(fed.catch_up().await.unwrap(), [1]);

    put(&folder, "a.csv", csv([2]));
    fs::remove_file(folder.path().join("done.csv")).unwrap();
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2]);
    put(&folder, "done.csv", csv([1]));
    let job = fed.start().await;
    put(&folder, "later/z.csv", csv([3]));
    fed.until_it_has(&[1, 2, 3]).await;
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_file_is_left_alone_until_it_has_settled() {
    let folder = tempdir().unwrap();
    let mut file = fs::File::create(folder.path().join("a.csv")).unwrap();
    file.write_all(csv([1]).as_bytes()).unwrap();
    let mut fed =
        Fed::by(FileFeed::new(folder.path()).watch_settled(Duration::from_secs(3_600))).await;
    let job = fed.start().await;
    let has_run = async || {
        fed.world
            .database
            .query("select 1 from flowx_spool where generation > 0", ())
            .await
            .is_ok_and(|rows| !rows.is_empty())
    };
    until("the feed runs", has_run).await;
    file.write_all(format!("2,x,{}\n", at(2)).as_bytes())
        .unwrap();
    job.shutdown().await.unwrap();
    fed.replace_feed(watched(&folder));
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn files_that_are_rotated_between_two_looks_are_each_read_once() {
    let folder = tempdir().unwrap();
    let fed = Fed::by(watched(&folder)).await;
    for n in 1..=3 {
        for (from, to) in [("a.1.csv", "a.2.csv"), ("a.csv", "a.1.csv")] {
            _ = fs::rename(folder.path().join(from), folder.path().join(to));
        }
        put(&folder, "a.csv", csv([n]));
        assert_eq!(fed.catch_up().await.unwrap(), Vec::from_iter(1..=n));
    }
}

#[tokio::test]
async fn a_pattern_reads_no_unfinished_folder_and_only_the_wanted_columns_of_parquet() {
    let folder = tempdir().unwrap();
    put(&folder, "_temporary/0/a.parquet", "half");
    let columns = "1 as n, 'north'::blob as text, to_timestamp(1767225601) as \"at\", map([1], [2]) as unused";
    duckdb(&format!(
        "copy (select {columns}) to '{}/a.parquet'",
        folder.path().display()
    ));
    let fed = Fed::by(FileFeed::new(folder.path().join("**/*.parquet"))).await;
    fed.catch_up().await.unwrap();
    assert_eq!(fed.rows::<Reading>(), [reading(1, "north")]);
}

#[tokio::test]
async fn thousands_in_a_column_of_integers_are_not_taken_for_a_fraction() {
    let content = "sold_at;payload;count;price;is_new\n2026-01-01;a;25.000;3;true\n";
    assert_says(
        &sales(content, |feed| feed).await.unwrap_err(),
        &["count", "`.decimal`"],
    );
    assert_eq!(
        sales(content, |feed| feed.decimal(DecimalMark::Comma))
            .await
            .unwrap()[0]
            .count,
        Some(25_000)
    );
}

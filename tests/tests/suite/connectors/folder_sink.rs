//! A folder as a sink, read back by DuckDB.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flowx_hosting::sink::rows::RowType;
use flowx_hosting::sink::{Decision, Epoch, Opening, Recovered};
use flowx_hosting::testkit::{SinkFixture, check_sink};
use flowx_hosting::{FileFeed, FolderSink};
use flowx_tests::duckdb;
use tempfile::{TempDir, tempdir};

use super::*;

/// The files that a reader would find.
fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    let visible = entries.filter(|path| !path.ends_with(".staging"));
    let mut found: Vec<_> = visible
        .flat_map(|path| {
            if path.is_dir() {
                files(path)
            } else {
                vec![path]
            }
        })
        .collect();
    found.sort();
    found
}

struct Folders(TempDir, fn(PathBuf) -> FolderSink);

impl SinkFixture for Folders {
    type Sink = FolderSink;

    async fn sink(&self, place: &str) -> FolderSink {
        self.1(self.0.path().join(place))
    }

    async fn numbers(&self, place: &str) -> Vec<u64> {
        let folder = self.0.path().join(place);
        let Some(first) = files(&folder).pop() else {
            return Vec::new();
        };
        let name = first.file_name().unwrap().to_str().unwrap();
        let rows = duckdb(&format!(
            "select n from '{}/**/*.{}'",
            folder.display(),
            name.split_once('.').unwrap().1
        ));
        rows.iter().map(|row| row[0].parse().unwrap()).collect()
    }

    fn refused_row(&self) -> Option<String> {
        Some(r#"{"n":2,"text":"","other":3}"#.into())
    }
}

#[tokio::test]
async fn each_format_passes_the_conformance_suite() {
    check_sink(&Folders(tempdir().unwrap(), FolderSink::parquet)).await;
    check_sink(&Folders(tempdir().unwrap(), |folder| {
        FolderSink::csv(folder).gzip()
    }))
    .await;
    check_sink(&Folders(tempdir().unwrap(), |folder| {
        FolderSink::json_lines(folder).by_field("n")
    }))
    .await;
}

#[tokio::test]
async fn parquet_keeps_each_type() {
    let folder = tempdir().unwrap();
    send(
        &mut World::sqlite().await,
        copy_orders,
        FolderSink::parquet(folder.path()),
        &orders(),
    )
    .await
    .unwrap();
    let table = format!("'{}/*.parquet'", folder.path().display());
    assert_eq!(
        duckdb(&format!("select column_type from (describe from {table})"))
            .concat()
            .join("; "),
        "BIGINT; TIMESTAMP WITH TIME ZONE; VARCHAR; VARCHAR; DECIMAL(38,18); DATE; DOUBLE; BOOLEAN; VARCHAR; VARCHAR; VARCHAR[]; \
         STRUCT(city VARCHAR, zip BIGINT); MAP(VARCHAR, DECIMAL(38,18))"
    );
    let columns = "id, \"at\", name, note, price, day, ratio, is_paid, tags[1], tags[2], len(tags), address.zip, rates['vat']";
    let rows = duckdb(&format!("select {columns} from {table} order by id"));
    assert_eq!(
        rows[0].join("|"),
        "1|2026-01-31 23:59:59.123456+00||NULL|12345678901234567.123456789000000000|2024-02-29|0.30000000000000004|false|NULL|NULL|0|NULL|NULL"
    );
    assert_eq!(
        rows[1].join("|").replace(AWKWARD, "~"),
        "9223372036854775807|2026-02-01 00:00:00+00|~| padded |-0.050000000000000000|2024-02-29|0.30000000000000004|true|~|NULL|4|4294967295|0.190000001000000000"
    );
}

#[tokio::test]
async fn what_a_folder_gets_is_what_a_file_feed_reads_from_it() {
    for sink in [FolderSink::parquet, FolderSink::csv, FolderSink::json_lines]
        as [fn(PathBuf) -> FolderSink; 3]
    {
        let folder = tempdir().unwrap();
        let sink = sink(folder.path().into())
            .gzip()
            .by_date("at")
            .by_field("name")
            .by_field("note")
            .by_field("price");
        send(&mut World::sqlite().await, copy_orders, sink, &orders())
            .await
            .unwrap();
        assert_says(
            &files(&folder)[0].display(),
            &["/date=2026-01-31/name=/note=__HIVE_DEFAULT_PARTITION__/price=1234"],
        );

        let fed = Fed::by(FileFeed::new(folder.path())).await;
        fed.world.catch_up(copy_orders).await.unwrap();
        assert_eq!(
            fed.rows::<Order>(),
            orders(),
            "{:?}",
            fed.world.rejected.all()
        );
    }
}

#[tokio::test]
async fn a_key_stays_in_its_folder_and_reads_back_as_itself() {
    let outer = tempdir().unwrap();
    let folder = outer.path().join("a/b/c");
    let keys = [
        "../../x", "/etc", "..", "a=b/c", "C:\\x", "100%", "NULL", "a\nb", "ü",
    ];
    let mut rows = Vec::from_iter((0..).zip(keys).map(|(n, key)| reading(n, key)));
    rows.push(reading(99, &"long".repeat(100)));
    let mut world = World::sqlite().await;
    send(
        &mut world,
        copy_readings,
        FolderSink::parquet(&folder).by_field("text"),
        &rows,
    )
    .await
    .unwrap();

    assert!(
        files(&outer)
            .iter()
            .all(|file| file.parent().unwrap().parent() == Some(&folder))
    );
    let read = duckdb(&format!(
        "select '<' || text from '{}/**/*.parquet' order by n",
        folder.display()
    ));
    assert_eq!(read.concat(), keys.map(|key| format!("<{key}")));
    assert_says(&refused(&world).await[0].cause, &["`text` is too long"]);
}

#[tokio::test]
async fn no_cell_of_a_csv_file_opens_as_a_formula() {
    let folder = tempdir().unwrap();
    let texts = [
        "=1+1", "+cmd", "-2+3", "@SUM(A1)", " =x", "\t1", "＝1", "-inf", "-5", "a=b",
    ];
    let rows = Vec::from_iter((0..).zip(texts).map(|(n, text)| reading(n, text)));
    send(
        &mut World::sqlite().await,
        copy_readings,
        FolderSink::csv(folder.path()),
        &rows,
    )
    .await
    .unwrap();
    assert_eq!(
        duckdb(&format!(
            "select text from '{}/*.csv' order by n",
            folder.path().display()
        ))
        .concat(),
        [
            "'=1+1",
            "'+cmd",
            "'-2+3",
            "'@SUM(A1)",
            "' =x",
            "'\t1",
            "'＝1",
            "'-inf",
            "-5",
            "a=b"
        ]
    );
}

#[tokio::test]
async fn a_decimal_is_never_rounded_and_a_wrong_setting_is_named() {
    let folder = tempdir().unwrap();
    let mut world = World::sqlite().await;
    send(
        &mut world,
        copy_orders,
        FolderSink::parquet_with_places(folder.path(), 8),
        &orders()[..1],
    )
    .await
    .unwrap();
    assert_says(
        &refused(&world).await[0].cause,
        &["`price`", "8 places", "round it"],
    );
    assert_eq!(files(&folder), [] as [PathBuf; 0]);

    let sink = FolderSink::csv(folder.path())
        .by_date("name")
        .by_field("tags")
        .by_field("nothing");
    let error = send(&mut world, copy_orders, sink, &orders())
        .await
        .unwrap_err();
    assert_eq!(error.code(), Code::SinkUnusable);
    assert_says(
        &error,
        &[
            "`name` is text",
            "`tags` is a list",
            "`nothing` names folders",
        ],
    );
}

#[tokio::test]
async fn rows_are_gathered_until_their_time_or_their_size_is_reached() {
    let folder = tempdir().unwrap();
    let mut world = World::sqlite().await;
    let hourly =
        FolderSink::json_lines(folder.path().join("hourly")).roll_after(Duration::from_secs(3_600));
    world.config = world.config.sink("out", hourly.roll_at(10_000));
    let push = |world: &World, n, size| {
        world.streams.push(
            "in",
            b"payload",
            &serde_json::to_vec(&reading(n, &"x".repeat(size))).unwrap(),
        )
    };
    let job = world.host(copy_readings).start().await.unwrap();
    until("the writer is open", async || {
        folder.path().join("hourly/.staging").exists()
    })
    .await;
    for n in 1..=5 {
        push(&world, n, 1);
        until("the row waits", async || {
            world.count("select count(*) from flowx_parcel").await == n
        })
        .await;
    }
    assert_eq!(files(&folder).len(), 0);
    push(&world, 6, 10_000);
    until("a file is full", async || files(&folder).len() == 1).await;
    assert_eq!(
        fs::read_to_string(&files(&folder)[0])
            .unwrap()
            .lines()
            .count(),
        6
    );
    job.shutdown().await.unwrap();

    let brisk =
        FolderSink::json_lines(folder.path().join("brisk")).roll_after(Duration::from_millis(100));
    world.config = world.config.sink("out", brisk);
    let job = world.host(copy_readings).start().await.unwrap();
    for n in 2..=3 {
        push(&world, n, 1);
        until("a file's time is up", async || {
            files(&folder).len() == n as usize
        })
        .await;
    }
    job.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_commit_that_was_cut_off_between_two_files_is_finished_or_repeated_under_the_same_names()
{
    for loses_staging in [false, true] {
        let folder = tempdir().unwrap();
        let sink = FolderSink::json_lines(folder.path()).by_field("n");
        let row = RowType::of_schema(schemars::schema_for!(Reading).as_value());
        let rows = [1, 2].map(|n| serde_json::to_string(&reading(n, "")).unwrap());
        let token = Uuid::from_u128(1);
        let write = async || {
            let mut writer = sink.open(Opening::new("w", &row)).await.unwrap();
            writer
                .write(Epoch::new(token, &[&rows[0], &rows[1]]))
                .await
                .unwrap();
            let note = writer.two_phase().unwrap().pre_commit(token).await.unwrap();
            let committed = writer
                .two_phase()
                .unwrap()
                .commit(Decision { token, note: &note })
                .await;
            (note, committed)
        };
        // A file in the place of the second folder stops the commit there.
        fs::write(folder.path().join("n=2"), "").unwrap();
        let (note, committed) = write().await;
        assert!(committed.is_err());
        fs::remove_file(folder.path().join("n=2")).unwrap();
        assert_eq!(files(&folder).len(), 1);

        if loses_staging {
            fs::remove_dir_all(folder.path().join(".staging")).unwrap();
        }
        let mut next = sink.open(Opening::new("w", &row)).await.unwrap();
        let recovered = next
            .two_phase()
            .unwrap()
            .recover(Some(Decision { token, note: &note }))
            .await
            .unwrap();
        assert_eq!(recovered == Recovered::Discarded, loses_staging);
        if loses_staging {
            write().await.1.unwrap();
        }
        assert_eq!(files(&folder).len(), 2);
    }
}

//! `flowx trim` removes nothing from a stream that it cannot show to be the journal's.

use flowx_tests::{RedisProcess, TestRedis};

use crate::site::Site;

#[test]
fn another_environments_stream_is_refused_and_left_whole() {
    let mut site = Site::new(TestRedis::start(), None);
    site.tick(10, 4);
    site.tick(11, 5);
    site.catch_up(false).unwrap();
    let other = RedisProcess::start(&[]);
    site.desk.redis = Some(other.url());
    let key = &*site.key;
    for ids in [
        &["1-0", "2-0"][..],
        &["1-0", "2-0", "3-0", "10-0", "11-0"],
        &["1-0", "2-0", "3-0", "4-0", "20-0"],
    ] {
        other.call::<()>(&["DEL", key]);
        ids.iter()
            .for_each(|id| other.call(&["XADD", key, id, "word", "other"]));
        for option in ["--yes", "--dry-run"] {
            site.desk
                .run(&format!("trim {key} {option}"))
                .exits(4)
                .says("one environment");
        }
        assert_eq!(other.call::<usize>(&["XLEN", key]), ids.len());
    }
    assert_eq!(site.actions(), [""; 0]);
}

#[test]
fn a_stream_that_only_agrees_in_its_counts_is_refused_unless_nothing_would_go() {
    let site = Site::new(TestRedis::start(), None);
    site.catch_up(false).unwrap();
    // Both points of the checkpoint are then at the last entry.
    let body = "json_set(body, '$.lanes[0].resume', json_extract(body, '$.lanes[0].settled'))";
    site.sql(&format!("update flowx.checkpoint set body = {body}"));
    let trim = format!("trim {} --yes", site.key);
    site.desk
        .run(&format!("{trim} --dry-run"))
        .exits(0)
        .says("below 3-0");

    site.redis.call::<()>(&["XDEL", &site.key, "3-0"]);
    site.desk.run(&trim).exits(4).says("none of the entries");
    assert_eq!(site.len(), 2);
    site.redis.call::<()>(&["XTRIM", &site.key, "MAXLEN", "0"]);
    site.desk.run(&trim).exits(0).says("Entries removed: 0");
}

//! After an accepted loss on a stream that has gone back, a fold counts no record twice.

use std::fs;

use flowx::Reason;
use flowx_hosting::{Admin, Code, Files, Redis};
use flowx_tests::TestRedis;

use crate::support::*;

fn json(second: i64) -> String {
    serde_json::to_string(&tick(second as u32, second)).unwrap()
}

async fn accept_the_loss(world: &World) {
    assert_eq!(
        world.catch_up(folded_ticks).await.unwrap_err().code(),
        Code::Rewound
    );
    Admin::new(world.database.clone())
        .accept_loss("test.ticks/ticks")
        .await
        .unwrap();
    world.catch_up(folded_ticks).await.unwrap();
}

#[tokio::test]
async fn a_file_that_is_read_from_the_top_is_folded_afresh() {
    for is_empty_at_first in [false, true] {
        let mut world = World::sqlite().await;
        let files = Files::new(world.directory.path());
        let path = files.path("ticks");
        let write = |seconds: &[i64]| {
            fs::write(
                &path,
                seconds
                    .iter()
                    .map(|second| json(*second) + "\n")
                    .collect::<String>(),
            )
            .unwrap()
        };
        world.config = world.config.streams(files);
        write(&[1, 12, 13, 14]);
        world.catch_up(folded_ticks).await.unwrap();
        write(if is_empty_at_first { &[] } else { &[1, 12, 13] });
        accept_the_loss(&world).await;
        write(&[1, 12, 13, 15, 30]);
        world.catch_up(folded_ticks).await.unwrap();
        assert_eq!(
            world.summaries().await,
            [whole(0, &[1]), Summary(10, vec![12, 13, 15], true)]
        );
    }
}

#[tokio::test]
async fn entries_that_a_producer_sends_again_under_their_old_ids_are_duplicates() {
    let mut world = World::sqlite().await;
    let redis = TestRedis::start();
    let key = redis.key("ticks");
    world.config = world
        .config
        .streams(Redis::connect(&redis.url()).await.unwrap())
        .map_stream("ticks", &key);
    let add = |seconds: &[i64]| {
        for second in seconds {
            redis.call::<()>(&[
                "XADD",
                &key,
                &at(*second).as_millis().to_string(),
                "payload",
                &json(*second),
            ]);
        }
    };
    add(&[1, 2, 3, 4]);
    world.catch_up(folded_ticks).await.unwrap();
    redis.call::<()>(&["DEL", &key]);
    add(&[1, 2]);
    accept_the_loss(&world).await;
    add(&[3, 4, 5, 30]);
    world.catch_up(folded_ticks).await.unwrap();
    assert_eq!(members(&world.summaries().await), [1, 2, 3, 4, 5]);
    assert_eq!(
        world
            .rejected
            .all()
            .iter()
            .map(|record| record.reason())
            .collect::<Vec<_>>(),
        [Reason::Duplicate; 2]
    );
}

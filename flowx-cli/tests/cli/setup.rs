//! The commands that set a deployment up: `new`, `migrate` and `doctor`.

use flowx_hosting::{Code, Database};
use flowx_tests::{
    RedisProcess, TestAuthority, TestCluster, TestPostgres, TestRedis, TestSentinels,
};

use crate::Desk;
use crate::site::Site;

/// Compiles what `flowx new` writes, and runs its test.
#[path = "../../templates/new/main.rs"]
#[expect(dead_code, reason = "its `main` is not this program's")]
mod scaffold;

/// A site whose host and commands connect as a role that has no privilege yet, and the owner's desk.
fn with_a_bare_role() -> (Site, Desk, &'static str) {
    // Roles belong to the server, so this one is the test's own.
    let postgres = TestPostgres::private();
    postgres.sql(r#"create role "app"";--" login password 'hunter2'; alter default privileges revoke execute on functions from public"#);
    let owner = Desk {
        postgres: Some(postgres.url()),
        ..Desk::new()
    };
    let url = format!(
        "postgres://app%22%3B--:hunter2@{}",
        postgres.url().rsplit_once('@').unwrap().1
    );
    let mut site = Site::new(TestRedis::start(), Some(postgres));
    site.desk.postgres = Some(url);
    (site, owner, "app\";--")
}

/// The level of each finding of one check.
fn level(desk: &Desk, check: &str) -> String {
    let lines = desk.run("doctor --json").lines();
    let of_check = lines.iter().filter(|line| line["check"] == check);
    of_check
        .map(|line| line["level"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_role_that_may_not_change_the_schema_runs_and_operates_after_a_migration() {
    let (site, owner, role) = with_a_bare_role();
    let refusal = site.catch_up(true).unwrap_err();
    assert_eq!(refusal.code(), Code::SchemaMissing);
    assert!(refusal.to_string().contains("`flowx migrate`"), "{refusal}");
    site.desk
        .run("doctor")
        .exits(1)
        .says("this role cannot create them");

    owner
        .run("migrate --grant nobody")
        .exits(4)
        .says("Created the journal")
        .says("create the role first");
    owner
        .run("migrate --grant public")
        .exits(4)
        .says("a role's name");
    site.desk
        .run("doctor")
        .exits(1)
        .says("usage on schema flowx")
        .says("insert on flowx.log");
    owner
        .run(&format!("migrate --grant {role}"))
        .exits(0)
        .says("up to date");
    assert!(!site.desk.run("doctor").exits(0).out.contains("hunter2"));

    site.tick(4, 1);
    site.catch_up(true).unwrap();
    site.desk
        .run(&format!(
            "redrive {}",
            site.desk.json("instances")[0]["id"].as_str().unwrap()
        ))
        .exits(0);
    site.catch_up(false).unwrap();
    site.desk
        .run("prune --older-than 0s --rejected --yes")
        .exits(0)
        .says("1 rejected record");
    assert_eq!(site.actions(), ["migrate", "grant", "redrive", "prune"]);
    let may = "select count(*) from flowx.migration where has_table_privilege('flowx.operation', 'update, delete') or has_schema_privilege('flowx', 'create')";
    assert_eq!(site.sql(may), Some(0));
}

#[test]
fn the_printed_sql_does_what_a_migration_does_and_can_be_repeated() {
    let (site, _, role) = with_a_bare_role();
    let script = Desk::new()
        .run(&format!("migrate --print --grant {role}"))
        .exits(0)
        .out;
    (0..2).for_each(|_| drop(site.postgres.as_ref().unwrap().sql(&script)));
    site.catch_up(false).unwrap();
    assert_eq!(site.desk.json("instances --state finished").len(), 2);

    let desk = Desk::new();
    // `setup` opens a transaction of its own.
    let script = desk.run("migrate --print sqlite").exits(0).out;
    let script = format!("commit; {script} {script} begin").leak();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        Database::sqlite(desk.path(".flowx/journal.sqlite"))
            .await
            .unwrap()
            .setup(script)
            .await
            .unwrap();
    });
    desk.run("migrate").exits(0).says("up to date");
}

#[test]
fn migrating_creates_an_embedded_journal_once() {
    let desk = Desk::new();
    assert_eq!(
        [
            desk.json("migrate")[0]["from"].clone(),
            desk.json("migrate")[0]["from"].clone()
        ],
        [0, 2]
    );
    assert_eq!(desk.json("operations").len(), 1);
    desk.run("migrate --grant app")
        .exits(4)
        .says("SQLite has no roles");
    desk.run("doctor")
        .exits(0)
        .says("SQLite 3.")
        .says("version 2");
}

#[test]
fn the_doctor_finds_what_can_lose_entries_or_stop_a_host() {
    let mut site = Site::new(TestRedis::private(), Some(TestPostgres::start()));
    assert_eq!(level(&site.desk, "journal.schema"), "warning");
    site.catch_up(false).unwrap();
    site.desk
        .run("doctor")
        .exits(0)
        .says("1 subscribed stream can be read")
        .says("can lose every stream");
    for check in [
        "journal.schema",
        "journal.permissions",
        "journal.durability",
        "redis.version",
        "redis.eviction",
    ] {
        assert_eq!(level(&site.desk, check), "ok", "{check}");
    }
    assert_eq!(level(&site.desk, "clocks").split(' ').count(), 3);

    let set = [
        "CONFIG",
        "SET",
        "maxmemory",
        "1gb",
        "maxmemory-policy",
        "allkeys-lru",
        "appendonly",
        "yes",
    ];
    site.redis.call::<()>(&set);
    assert_eq!(
        [
            level(&site.desk, "redis.eviction"),
            level(&site.desk, "redis.persistence")
        ],
        ["warning", "ok"]
    );
    site.redis.call::<()>(&["EXPIRE", &site.key, "9999"]);
    site.desk.run("doctor").says("has a time to live");

    let reader = [
        "+xinfo", "+xrange", "+xread", "+multi", "+exec", "+eval_ro", "+ping",
    ];
    site.redis.call::<()>(
        &[
            &["ACL", "SETUSER", "app", "on", ">hunter2", "~*"][..],
            &reader,
        ]
        .concat(),
    );
    site.desk.redis = Some(site.redis.url().replace("://", "://app:hunter2@"));
    site.desk.run("doctor").exits(0).says("not checked");
    site.redis.call::<()>(&["ACL", "SETUSER", "app", "-xread"]);
    assert_eq!(level(&site.desk, "redis.permissions"), "warning");
    site.redis.call::<()>(&["ACL", "SETUSER", "app", "-xrange"]);
    assert_eq!(level(&site.desk, "redis.permissions"), "problem");
    site.desk.redis = Some(site.redis.url().replace("://", "://app:hunter3@"));
    assert_eq!(level(&site.desk, "redis.connection"), "problem");
    assert!(!site.desk.run("doctor").exits(1).out.contains("hunter"));

    let postgres = site.postgres.as_ref().unwrap();
    postgres.sql("do $$ begin execute format('alter database %I set synchronous_commit = off', current_database()); end $$");
    postgres.set_read_only(true);
    assert_eq!(
        [
            level(&site.desk, "journal.durability"),
            level(&site.desk, "journal.permissions")
        ],
        ["warning", "problem"]
    );
}

#[test]
fn a_new_application_depends_on_a_version_a_path_or_a_repository() {
    let desk = Desk::new();
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/.."),
        desk.path("a\"b"),
    )
    .unwrap();
    for (name, options, key, value) in [
        ("one", "", "version", env!("CARGO_PKG_VERSION")),
        ("two", "--git file:///flowx", "git", "file:///flowx"),
        ("three", "--path a\"b", "path", "/a\"b/flowx-hosting"),
    ] {
        desk.run(&format!("new {name} {options}"))
            .exits(0)
            .says("cargo run");
        let manifest: serde_json::Value =
            toml::from_str(&desk.read(&format!("{name}/Cargo.toml"))).unwrap();
        let hosting = &manifest["dependencies"]["flowx-hosting"];
        assert!(hosting[key].as_str().unwrap().ends_with(value), "{hosting}");
        assert_eq!(
            (&manifest["package"]["name"], hosting.get("features")),
            (&name.into(), None)
        );
        assert!(
            desk.read(&format!("{name}/src/main.rs"))
                .contains("RejectedTable")
        );
    }
    desk.run("new one").exits(2).says("exists");
    desk.run("new ../out")
        .exits(2)
        .says("cannot name a package");
    desk.run("new serde").exits(2).says("choose another");
    desk.run("new four --path one")
        .exits(2)
        .says("FlowX checkout");
    assert!(!desk.path("four").exists());
}

#[test]
fn the_doctor_examines_each_primary_of_a_cluster_and_one_under_sentinel_or_behind_tls() {
    let cluster = TestCluster::start();
    let sentinels = TestSentinels::start();
    let authority = TestAuthority::create();
    let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| authority.file(name));
    let tls = format!(
        "tls-port {{port}}\ntls-auth-clients no\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}"
    );
    let secured = RedisProcess::start(&[&tls]);
    let over_tls = format!("rediss://localhost:{}?ca={ca}", secured.second_port());
    let examined = |url: String, check| {
        level(
            &Desk {
                redis: Some(url),
                ..Desk::new()
            },
            check,
        )
    };
    for (url, versions) in [
        (cluster.url(), "ok ok ok"),
        (sentinels.url(), "ok"),
        (over_tls, "ok"),
    ] {
        assert_eq!(examined(url, "redis.version"), versions);
    }
    cluster.primary(1).call::<()>(&[
        "CONFIG",
        "SET",
        "maxmemory",
        "1gb",
        "maxmemory-policy",
        "allkeys-lru",
    ]);
    assert_eq!(
        examined(cluster.url(), "redis.eviction")
            .matches("warning")
            .count(),
        1
    );
}

//! The connection strings of Kafka, Redis and PostgreSQL, and PostgreSQL's password file.

#![no_main]
#![allow(dead_code)]

// The parsers are private to their crates, so they come by their paths.
#[path = "../../connectors/kafka/src/connection_string.rs"]
mod kafka;

#[path = "../../connectors/redis/src"]
mod redis {
    pub mod address;
    mod connection_string;

    pub fn refusal(text: &str) -> Option<String> {
        connection_string::parse(text).err()
    }
}

#[path = "../../connectors/postgres/src/connection"]
mod postgres {
    mod connection_string;
    mod invalid;
    mod keywords;
    mod password_file;

    pub fn refusal(text: &str) -> Option<String> {
        let login = password_file::Login {
            hosts: &["host"],
            port: 5432,
            database: "db",
            user: "user",
        };
        password_file::find(text, &login);
        let given = connection_string::parse(text);
        let merged = given.and_then(|given| keywords::Parameters::merge(given, &|_| None));
        merged.err().map(|invalid| invalid.to_string())
    }
}

const SECRET: &str = "s3cr3t";

fn refusals(text: &str) -> [Option<String>; 3] {
    [
        kafka::parse(text).err(),
        redis::refusal(text),
        postgres::refusal(text),
    ]
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    refusals(text);
    // Whatever else a password has in it, and however that is misread, no message shows it.
    for password in [format!("{SECRET}{text}"), format!("{text}{SECRET}")] {
        for scheme in ["kafkas", "rediss", "postgres"] {
            let url = format!("{scheme}://user:{password}@host:1");
            for refusal in refusals(&url).into_iter().flatten() {
                assert!(!refusal.contains(SECRET), "{url}: {refusal}");
            }
        }
    }
});

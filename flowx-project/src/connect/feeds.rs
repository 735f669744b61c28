//! A project's feeds.

use std::path::Path;

use flowx::Delivery;
use flowx_hosting::{
    ChangeFeed, ClickHouseFeed, Code, Config, DecimalMark, Endpoint, Error, FileFeed, FileFormat,
    HttpFeed, TableFeed, WebSocketFeed,
};

use super::{Connectors, With};
use crate::file::{FEED_KINDS, Member, Node, resolve};

/// What a feed will say of itself, as far as that can be known with no connection. The host has the last word.
pub(crate) fn feed_delivery(options: &Node) -> Delivery {
    match options.kind(FEED_KINDS) {
        Some(("http" | "websocket", _)) => Delivery::BestEffort,
        Some(("clickhouse", _)) if options.get("poll").is_some() => Delivery::BestEffort,
        Some(("endpoint", _)) => Delivery::AtLeastOnce,
        _ => Delivery::ExactlyOnce,
    }
}

pub(crate) fn is_finite(options: &Node) -> bool {
    match options.kind(FEED_KINDS) {
        Some(("file", _)) => !options.flag("watch") && options.get("settled").is_none(),
        Some(("clickhouse", _)) => options.get("poll").is_none(),
        _ => false,
    }
}

pub(crate) fn file_feed(options: &Node, folder: &Path) -> Result<FileFeed, Error> {
    let format = options.text("format").map(|format| match format {
        "csv" => FileFormat::Csv,
        "tsv" => FileFormat::Tsv,
        "jsonl" => FileFormat::Jsonl,
        _ => FileFormat::Json,
    });
    let mark = options.text("decimal").map(|mark| {
        if mark == "comma" {
            DecimalMark::Comma
        } else {
            DecimalMark::Point
        }
    });
    let mut feed = FileFeed::new(folder.join(options.text("file").unwrap_or_default()))
        .with(format, FileFeed::format)
        .with(mark, FileFeed::decimal)
        .with(options.text("records_at"), FileFeed::records_at)
        .with_if(options.flag("watch"), FileFeed::watch)
        .with(options.duration("settled"), FileFeed::watch_settled);
    if let Some(encoding) = options.text("encoding") {
        feed = feed.encoding(encoding)?;
    }
    match options.text("delimiter").map(str::as_bytes) {
        None => Ok(feed),
        Some([delimiter]) => feed.delimiter(*delimiter),
        Some(_) => Err(Error::new(
            Code::Config,
            "a `delimiter` is one ASCII character",
        )),
    }
}

impl Connectors<'_> {
    pub async fn add_feed(
        &self,
        config: Config,
        Member {
            name,
            node: options,
            ..
        }: &Member,
    ) -> Result<Config, Error> {
        let Some((kind, place)) = options.kind(FEED_KINDS) else {
            return Ok(config);
        };
        let table = place.as_text().unwrap_or_default();
        let every = options.duration("every");
        let records_at = options.text("records_at");
        Ok(match (kind, options.text("poll")) {
            ("file", _) => config.feed(name, file_feed(options, self.folder)?),
            ("postgres", Some(column)) => config.feed(
                name,
                self.postgres(options)
                    .await?
                    .poll(table, column)
                    .with(every, TableFeed::every),
            ),
            ("changes", _) => {
                let feed = self
                    .postgres(options)
                    .await?
                    .changes(table)
                    .with_if(options.flag("inserts_only"), ChangeFeed::inserts_only)
                    .with_if(
                        options.flag("without_snapshot"),
                        ChangeFeed::without_snapshot,
                    )
                    .with(options.text("publication"), ChangeFeed::publication);
                config.feed(name, feed)
            }
            ("clickhouse", None) => {
                config.feed(name, self.clickhouse(options).await?.snapshot(table))
            }
            ("clickhouse", Some(column)) => config.feed(
                name,
                self.clickhouse(options)
                    .await?
                    .poll(table, column)
                    .with(every, ClickHouseFeed::every),
            ),
            ("http", _) => {
                let feed = self.remote(place, options)?.poll(every.unwrap_or_default());
                config.feed(name, feed.with(records_at, HttpFeed::records_at))
            }
            ("websocket", _) => {
                let feed = self
                    .remote(place, options)?
                    .websocket()
                    .with(options.texts("subscribe"), |feed, (message, _)| {
                        feed.subscribe(message)
                    })
                    .with(records_at, WebSocketFeed::records_at)
                    .with(options.size("max_backlog"), WebSocketFeed::max_backlog);
                config.feed(name, feed)
            }
            _ => config.feed(name, self.endpoint(place, options)?),
        })
    }

    fn endpoint(&self, address: &Node, options: &Node) -> Result<Endpoint, Error> {
        let rate = options
            .count("max_rate")
            .map(|rate| u32::try_from(rate).unwrap_or(u32::MAX));
        let endpoint = Endpoint::at(resolve(address, self.folder)?)
            .with(options.size("max_body"), Endpoint::max_body)
            .with(rate, Endpoint::max_rate);
        match self.secret(options, "token")? {
            Some(token) => endpoint.token(&token),
            None => Ok(endpoint),
        }
    }
}

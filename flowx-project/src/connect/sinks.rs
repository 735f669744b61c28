//! A project's sinks.

use flowx::Delivery;
use flowx_hosting::{ClickHouseSink, Config, Error, FolderSink, KafkaSink, TableSink, Webhook};

use super::{Connectors, Print, With};
use crate::file::{Node, SINK_KINDS};
use crate::flow::Sending;
use crate::rows::Type;

/// What a sink will say of itself, as far as that can be known with no connection. The host has the last word.
pub(crate) fn sink_delivery(options: &Node) -> Delivery {
    match options.kind(SINK_KINDS) {
        Some(("clickhouse", _)) => Delivery::EffectivelyOnce,
        Some(("webhook", _)) if options.flag("idempotent") => Delivery::EffectivelyOnce,
        Some(("webhook" | "print", _)) => Delivery::AtLeastOnce,
        _ => Delivery::ExactlyOnce,
    }
}

impl Connectors<'_> {
    pub async fn add_sink(&self, config: Config, send: &Sending) -> Result<Config, Error> {
        let Sending {
            sink: name,
            options,
            ..
        } = send;
        let Some((kind, place)) = options.kind(SINK_KINDS) else {
            return Ok(config);
        };
        let target = place.as_text().unwrap_or_default();
        Ok(match kind {
            "postgres" => {
                let key = options.get("upsert").map(|_| {
                    options
                        .texts("upsert")
                        .map(|(column, _)| column)
                        .collect::<Vec<_>>()
                });
                let sink = self
                    .postgres(options)
                    .await?
                    .sink(target)
                    .with(key, TableSink::upsert)
                    .with_if(options.flag("create"), TableSink::create);
                config.sink(name, sink)
            }
            "clickhouse" => {
                let sink = self
                    .clickhouse(options)
                    .await?
                    .sink(target)
                    .with(options.duration("gather"), ClickHouseSink::gather)
                    .with_if(
                        send.delivery < Delivery::EffectivelyOnce,
                        ClickHouseSink::at_least_once,
                    );
                config.sink(name, sink)
            }
            "kafka" => {
                let sink = self
                    .kafka(options, &config)
                    .await?
                    .sink(target)
                    .with(options.text("key"), KafkaSink::key)
                    .with(options.text("timestamp"), KafkaSink::timestamp)
                    .with(options.members("headers"), |sink, header| {
                        sink.header(&header.name, header.node.as_text().unwrap_or_default())
                    });
                config.sink(name, sink)
            }
            "webhook" => config.sink(name, self.webhook(place, options)?),
            "provided_by" => config,
            "print" => config.sink(name, Print::default()),
            _ => config.sink(name, self.folder_sink(kind, target, send)),
        })
    }

    fn webhook(&self, address: &Node, options: &Node) -> Result<Webhook, Error> {
        let batch = options
            .count("batch")
            .map(|rows| usize::try_from(rows).unwrap_or(usize::MAX));
        let webhook = self
            .remote(address, options)?
            .webhook()
            .with(batch, Webhook::batch)
            .with_if(options.flag("idempotent"), Webhook::idempotent);
        match self.secret(options, "sign")? {
            Some(secret) => webhook.sign(&secret),
            None => Ok(webhook),
        }
    }

    fn folder_sink(
        &self,
        kind: &str,
        folder: &str,
        Sending {
            options, writer, ..
        }: &Sending,
    ) -> FolderSink {
        let folder = self.folder.join(folder);
        let places = writer.columns.iter().map(|column| match column.of {
            Type::Decimal { places, .. } => places,
            _ => 0,
        });
        let sink = match kind {
            "csv" => FolderSink::csv(folder),
            "json_lines" => FolderSink::json_lines(folder),
            _ => FolderSink::parquet_with_places(folder, places.max().unwrap_or(0)),
        };
        sink.with(options.text("by_date"), FolderSink::by_date)
            .with(options.texts("by"), |sink, (column, _)| {
                sink.by_field(column)
            })
            .with(options.duration("roll_after"), FolderSink::roll_after)
            .with(options.size("roll_at"), FolderSink::roll_at)
            .with_if(options.flag("gzip"), FolderSink::gzip)
    }
}

//! The settings that change how fast a host works, with their defaults and their ranges.

use std::time::Duration;

use flowx_connect::DEFAULT_IO_TIMEOUT;

#[derive(Clone)]
pub(crate) struct Tuning {
    pub node: String,
    pub channel_capacity: usize,
    pub channel_bytes: usize,
    pub resident_records: usize,
    pub resident_bytes: usize,
    pub outbox_bytes: usize,
    pub lease_ttl: Duration,
    pub checkpoint: Option<Duration>,
    pub parallelism: Option<u32>,
    pub transactions: usize,
    pub io_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub retention: Duration,
    pub max_parked_run: u32,
    pub max_event_stream_len: Option<u64>,
    pub http: Option<String>,
    pub http_token: Option<String>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            node: format!(
                "{}:{}",
                gethostname::gethostname().to_string_lossy(),
                std::process::id()
            ),
            channel_capacity: 32_768,
            channel_bytes: 16 << 20,
            resident_records: 5_000_000,
            resident_bytes: 1 << 30,
            outbox_bytes: 256 << 20,
            lease_ttl: Duration::from_secs(10),
            checkpoint: None,
            parallelism: None,
            transactions: 16,
            io_timeout: DEFAULT_IO_TIMEOUT,
            shutdown_timeout: Duration::from_secs(20),
            retention: Duration::from_secs(7 * 86_400),
            max_parked_run: 100,
            max_event_stream_len: None,
            http: None,
            http_token: None,
        }
    }
}

impl Tuning {
    /// The settings that are out of range, each with its variable.
    pub fn problems(&self) -> Vec<String> {
        let tick = Duration::from_millis(1);
        let day = Duration::from_secs(86_400);
        let checks = [
            (
                "channel_capacity",
                (1..=1 << 24).contains(&self.channel_capacity),
                "1 to 16,777,216",
            ),
            (
                "channel_bytes",
                (1024..=1 << 32).contains(&(self.channel_bytes as u64)),
                "1KiB to 4GiB",
            ),
            (
                "resident_records",
                (1..=u32::MAX as usize / 2).contains(&self.resident_records),
                "1 to 2,147,483,647",
            ),
            ("resident_bytes", self.resident_bytes > 0, "above zero"),
            ("outbox_bytes", self.outbox_bytes > 0, "above zero"),
            (
                "lease_ttl",
                (100 * tick..=day).contains(&self.lease_ttl),
                "100ms to 1d",
            ),
            (
                "checkpoint",
                self.checkpoint
                    .is_none_or(|every| (tick..=day).contains(&every)),
                "1ms to 1d",
            ),
            (
                "parallelism",
                self.parallelism
                    .is_none_or(|slots| (1..=flowx_spec::MAX_PARALLELISM).contains(&slots)),
                "1 to 4096",
            ),
            (
                "transactions",
                (1..=4096).contains(&self.transactions),
                "1 to 4096",
            ),
            (
                "io_timeout",
                (100 * tick..=day).contains(&self.io_timeout),
                "100ms to 1d",
            ),
            (
                "shutdown_timeout",
                self.shutdown_timeout <= day,
                "at most 1d",
            ),
            ("max_parked_run", self.max_parked_run > 0, "above zero"),
            (
                "max_event_stream_len",
                self.max_event_stream_len
                    .is_none_or(|cap| (1..=i64::MAX as u64).contains(&cap)),
                "above zero",
            ),
        ];
        let failed = checks.into_iter().filter(|(_, holds, _)| !holds);
        failed
            .map(|(name, _, range)| {
                format!("`{name}` (FLOWX_{}) must be {range}", name.to_uppercase())
            })
            .collect()
    }
}

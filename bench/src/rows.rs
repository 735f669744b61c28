//! The rows of the table. Each run's results are checked, so a fast wrong answer fails.

use std::path::Path;
use std::time::Duration;

use flowx_hosting::Packing;
use flowx_tests::{TestPostgres, TestRedis};

use crate::baseline::seconds_to_serve;
use crate::child::{Cost, Streams, Workload};
use crate::peers::Peer;
use crate::project::measure_program;
use crate::report::{Runs, chart, figure, mib, rates, row};
use crate::stream::{Stream, digest};

pub struct Bench {
    pub redis: TestRedis,
    pub postgres: TestPostgres,
    pub runs: usize,
    pub records: u64,
}

impl Bench {
    pub fn start(runs: usize, records: u64) -> Self {
        Self {
            redis: TestRedis::private(),
            postgres: TestPostgres::private(),
            runs: runs.max(1),
            records,
        }
    }

    pub fn repeat<T>(&self, run: impl FnMut() -> T) -> Vec<T> {
        std::iter::repeat_with(run).take(self.runs).collect()
    }

    /// Runs one of the sample's flows on a fresh journal. Returns its cost and how many windows it stored.
    fn minutes(&self, keyed: bool, wanted: u64) -> (Cost, usize) {
        self.minutes_of(
            &self.redis,
            if keyed {
                Workload::PerDevice
            } else {
                Workload::Sample
            },
            wanted,
        )
    }

    pub fn minutes_of(
        &self,
        streams: &impl Streams,
        workload: Workload,
        wanted: u64,
    ) -> (Cost, usize) {
        let is_keyed = matches!(workload, Workload::PerDevice | Workload::CompiledProject);
        self.checked_minutes(is_keyed, wanted, |postgres| {
            workload.measure(streams, postgres, 0)
        })
    }

    pub fn checked_minutes(
        &self,
        is_keyed: bool,
        wanted: u64,
        run: impl FnOnce(&TestPostgres) -> Cost,
    ) -> (Cost, usize) {
        let (table, device) = if is_keyed {
            ("device_aggregate", "substr(device_id, 5)::bigint")
        } else {
            ("telemetry_aggregate", "0")
        };
        let postgres = self.postgres.sibling();
        let cost = run(&postgres);
        let rows = postgres.sql(&format!("select (extract(epoch from window_start) / 60)::bigint, {device}, readings, (mean_c * readings * 100)::bigint from {table}"));
        assert_eq!(
            digest(
                rows.iter()
                    .map(|row| std::array::from_fn(|column| row[column].parse().unwrap()))
            ),
            wanted,
            "the results are wrong"
        );
        (cost, rows.len())
    }

    pub fn throughput(&self, peers: Option<&Path>, chart_file: Option<&Path>) {
        let stream = Stream::steady(self.records);
        let wanted = stream.digest_of_minutes(false);
        let verified = || format!("digest {:08x}", wanted >> 32);
        stream.load(&self.redis);
        let (limit, plain): (Vec<f64>, Vec<Cost>) = self
            .repeat(|| {
                (
                    self.records as f64 / seconds_to_serve(&self.redis),
                    self.minutes(false, wanted).0,
                )
            })
            .into_iter()
            .unzip();
        let limit = Runs(limit);
        let rate = rates(self.records, &plain);
        let of_limit = || format!("the limit: {} entries/s", limit.millions());
        row(
            "The sample",
            figure(self.records, &plain),
            of_limit(),
            &rate.over(&limit),
            verified(),
        );
        let mut bars = vec![
            ("Redis, with nothing decoded", limit.median()),
            ("FlowX, journaled", rate.median()),
        ];

        for (peer, directory) in [Peer::Flink, Peer::Bytewax]
            .into_iter()
            .filter_map(|peer| Some((peer, peers?)))
        {
            let costs = self.repeat(|| peer.measure(directory, &self.redis, self.records));
            let theirs = rates(self.records, &costs);
            row(
                &format!("Against {peer:?}"),
                "the same".into(),
                figure(self.records, &costs),
                &rate.over(&theirs),
                "its count".into(),
            );
            bars.push((peer.label(), theirs.median()));
        }
        for (name, label, packing) in [
            (
                "Packed as JSON Lines",
                "FlowX, packed JSON Lines",
                Packing::JsonLines,
            ),
            (
                "Packed as MessagePack",
                "FlowX, packed MessagePack",
                Packing::MessagePack,
            ),
        ] {
            Stream { packing, ..stream }.load(&self.redis);
            let costs = self.repeat(|| self.minutes(false, wanted).0);
            row(
                name,
                figure(self.records, &costs),
                of_limit(),
                &rates(self.records, &costs).over(&limit),
                verified(),
            );
            bars.push((label, rates(self.records, &costs).median()));
        }
        bars.sort_by(|a, b| b.1.total_cmp(&a.1));
        chart_file.into_iter().for_each(|path| chart(path, &bars));
    }

    pub fn project(&self) {
        let stream = Stream::steady(self.records);
        let wanted = stream.digest_of_minutes(true);
        stream.load(&self.redis);
        let run_project = |postgres: &TestPostgres| {
            // With its index, as the compiled flow has it.
            postgres.sql(realtime_stream::storage::TABLES);
            crate::project::measure(&self.redis, postgres)
        };
        let pair = || {
            (
                self.checked_minutes(true, wanted, run_project).0,
                self.minutes_of(&self.redis, Workload::CompiledProject, wanted)
                    .0,
            )
        };
        let (project, compiled): (Vec<Cost>, Vec<Cost>) = self.repeat(pair).into_iter().unzip();
        row(
            "The per-device project",
            figure(self.records, &project),
            format!("the same in Rust: {}", figure(self.records, &compiled)),
            &rates(self.records, &project).over(&rates(self.records, &compiled)),
            format!("digest {:08x}", wanted >> 32),
        );
    }

    pub fn python(&self, peers: &Path) {
        const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/telemetry.py");
        let stream = Stream::steady(self.records);
        let wanted = stream.digest_of_minutes(false);
        stream.load(&self.redis);
        let site = flowx_tests::python_package();
        let measure = |way: &str| {
            let mut python = flowx_tests::python();
            python.args([PROGRAM, way]).env("PYTHONPATH", &site);
            let run = |postgres: &TestPostgres| measure_program(python, &self.redis, postgres);
            self.checked_minutes(false, wanted, run).0
        };
        let runs = self.repeat(|| {
            let bytewax = Peer::Bytewax.measure(peers, &self.redis, self.records);
            [measure("aggregates"), measure("step"), bytewax]
        });
        let [aggregates, step, bytewax] =
            [0, 1, 2].map(|way| Vec::from_iter(runs.iter().map(|run| run[way])));
        for (name, costs) in [
            ("Python, with built-in aggregates", aggregates),
            ("Python, with a step over each window's table", step),
        ] {
            row(
                name,
                figure(self.records, &costs),
                format!("Bytewax: {}", figure(self.records, &bytewax)),
                &rates(self.records, &costs).over(&rates(self.records, &bytewax)),
                format!("digest {:08x}", wanted >> 32),
            );
        }
    }

    pub fn telemetry(&self) {
        let stream = Stream::steady(self.records);
        let wanted = stream.digest_of_minutes(false);
        stream.load(&self.redis);
        let measure = |workload| self.minutes_of(&self.redis, workload, wanted).0;
        // Each goes first in turn, so that a drift in the machine's speed favours neither.
        let pair = |run: usize| {
            let earlier = run.is_multiple_of(2).then(|| measure(Workload::Sample));
            (
                measure(Workload::Watched),
                earlier.unwrap_or_else(|| measure(Workload::Sample)),
            )
        };
        let (on, off): (Vec<Cost>, Vec<Cost>) = (0..self.runs).map(pair).unzip();
        let verified = format!("digest {:08x}", wanted >> 32);
        row(
            "With a recorder and HTTP",
            figure(self.records, &on),
            format!("without: {}", figure(self.records, &off)),
            &rates(self.records, &on).over(&rates(self.records, &off)),
            verified.clone(),
        );
        let [on, off] = [on, off].map(|costs| {
            costs
                .iter()
                .map(|cost| cost.cpu_seconds.unwrap())
                .collect::<Runs>()
        });
        let figure = format!("{:.2} s", on.median());
        let baseline = format!("without: {:.2} s", off.median());
        row(
            "The same, in CPU time",
            figure,
            baseline,
            &on.over(&off),
            verified,
        );
    }

    /// Folds the stream with its day still open, and checks the accumulators that each run has stored.
    fn folds(&self, workload: Workload, stream: Stream) -> Vec<Cost> {
        let (count, sum) = stream.totals();
        let windows = if matches!(workload, Workload::KeyedFold) {
            stream.devices
        } else {
            1
        };
        self.repeat(|| {
            let postgres = self.postgres.sibling();
            let cost = workload.measure(&self.redis, &postgres, 0);
            assert_eq!(
                workload.stored_totals(&postgres),
                (windows, count, sum),
                "the results are wrong"
            );
            cost
        })
    }

    pub fn million_keys(&self) {
        let stream = Stream {
            devices: self.records / 5,
            step_millis: 1,
            ..Stream::steady(2 * self.records)
        };
        stream.load(&self.redis);
        let unkeyed = self.folds(Workload::Fold, stream);
        let keyed = self.folds(Workload::KeyedFold, stream);
        let ratio = rates(stream.records, &keyed).over(&rates(stream.records, &unkeyed));
        let work = format!("A fold over {} live keys", stream.devices);
        let baseline = format!("unkeyed: {}", figure(stream.records, &unkeyed));
        row(
            &work,
            figure(stream.records, &keyed),
            baseline,
            &ratio,
            "count and sum".into(),
        );
    }

    pub fn scaling(&self) {
        let tenth = Stream::steady(self.records / 10);
        let small = Stream::steady(self.records / 20);
        for (what, keyed, few, many) in [
            ("records", false, tenth, Stream::steady(self.records)),
            (
                "keys",
                true,
                Stream {
                    devices: 100,
                    ..small
                },
                small,
            ),
            (
                "windows",
                false,
                tenth,
                Stream {
                    step_millis: 100,
                    ..tenth
                },
            ),
        ] {
            let [few, many] = [few, many].map(|stream| {
                stream.load(&self.redis);
                let wanted = stream.digest_of_minutes(keyed);
                self.repeat(|| self.minutes(keyed, wanted).0)
            });
            let seconds = |costs: &[Cost]| costs.iter().map(|cost| cost.seconds).collect::<Runs>();
            let [figure, baseline] = [&many, &few].map(|costs| {
                format!(
                    "{:.2} s, {:.0} MiB",
                    seconds(costs).median(),
                    mib(costs).median()
                )
            });
            row(
                &format!("Ten times the {what}"),
                figure,
                baseline,
                &seconds(&many).over(&seconds(&few)),
                "digests".into(),
            );
        }
    }

    pub fn day(&self) {
        let [few, many] = [self.records, 10 * self.records].map(|records| {
            let postgres = self.postgres.sibling();
            let cost = Workload::GeneratedDay.measure(&self.redis, &postgres, records);
            assert_eq!(
                postgres.sql("select * from total"),
                [[records.to_string(), (records * 100).to_string()]]
            );
            cost.mib
        });
        let work = format!(
            "A day's fold over {} million records",
            self.records / 100_000
        );
        row(
            &work,
            format!("{many:.0} MiB"),
            format!("a tenth of them: {few:.0} MiB"),
            &Runs(vec![many / few]),
            "count and sum".into(),
        );
    }

    pub fn idle(&self) {
        const SPAN: Duration = Duration::from_secs(4);
        Stream::steady(1_000).load(&self.redis);
        let postgres = self.postgres.sibling();
        let child = Workload::Live.spawn(&self.redis, &postgres, 0);
        let busy_seconds = || -> f64 {
            let threads = std::fs::read_dir(format!("/proc/{}/task", child.0.id())).unwrap();
            let nanos = |thread: std::fs::DirEntry| {
                std::fs::read_to_string(thread.path().join("schedstat"))
                    .ok()?
                    .split(' ')
                    .next()?
                    .parse::<f64>()
                    .ok()
            };
            threads.flatten().filter_map(nanos).sum::<f64>() / 1e9
        };
        std::thread::sleep(Duration::from_secs(1));
        let percent = Runs(self.repeat(|| {
            let before = busy_seconds();
            std::thread::sleep(SPAN);
            (busy_seconds() - before) / SPAN.as_secs_f64() * 100.0
        }));
        assert_eq!(
            postgres.sql("select count(*) from flowx.checkpoint"),
            [["1"]],
            "the subscription is not running"
        );
        row(
            "An idle subscription",
            format!("{:.3}% of a core", percent.median()),
            "1% of a core".into(),
            &percent,
            "it holds its lease".into(),
        );
    }
}

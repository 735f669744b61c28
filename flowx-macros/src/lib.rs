//! The attribute and derive macros of FlowX. Use them through `flowx`.
//!
//! Each macro parses, validates and expands. On a mistake it emits the error and a stub, so that
//! one mistake is one error. Generated variables begin with `_`, since a flow is a unit struct with a
//! lower-case name, and no variable can share that.

mod args;
mod capability;
mod diagnostic;
mod event;
mod flow;
mod hollow;
mod merge;
mod purity;
mod support;

use proc_macro::TokenStream;

/// Declares a flow. The function becomes a unit struct of the same name, which you give to a host.
///
/// `#[flow("id", version = "1.0.0", profile = Streaming)]`
///
/// | Key | Value | Default |
/// |---|---|---|
/// | `version` | `"MAJOR.MINOR.PATCH"` | required |
/// | `profile` | `Streaming`, `Durable` or `Ephemeral` | required |
/// | `owner` | who answers for it, for the manifest | none |
/// | `deadline` | how long one try may take | `"5m"` |
/// | `delivery` | the least that it may run with: `ExactlyOnce`, `EffectivelyOnce`, `AtLeastOnce` or `BestEffort` | any |
/// | `on_exhausted` | `Wait` or `Park`, when a retryable failure outlasts its policy | `Wait` |
/// | `allow_impure` | why the body may read the clock, randomness or the environment | refused |
#[proc_macro_attribute]
pub fn flow(args: TokenStream, item: TokenStream) -> TokenStream {
    flow::attribute(flow::Attribute::Flow, args.into(), item.into()).into()
}

/// Starts a [`macro@flow`] for each window of a stream, or for each `Cut` if it has no `window`. It may repeat; each is its own subscription.
///
/// `#[stream_trigger("source", window = "tumbling:1m", lateness = "10s")]`
///
/// | Key | Value | Default |
/// |---|---|---|
/// | `window` | `"tumbling:1m"`, `"hopping:5m/1m"` or `"session:30s"` | none |
/// | `lateness` | how far the watermark trails the highest event time | `"0s"` |
/// | `key` | a field, or `(field, field)` | none |
/// | `offset`, `zone` | shift the windows, or align them to the clock and calendar of a zone | epoch, UTC |
/// | `zone_from` | the field of a record that names the zone of its key's days, weeks or months | none |
/// | `cut` | sessions do not merge across multiples of this | none |
/// | `on_late` | `JoinOpen`, `Divert` or `Stop` | `JoinOpen` |
/// | `early` | how often a fold's open windows run, for the keys that have changed | never |
/// | `corrections` | for how long after it has closed a fold's window takes late records | not at all |
/// | `revisions` | `Replace` or `Append`: what the flow does when a window runs again. The two keys above need it, and so do repairs | none |
/// | `watermark` | `Lateness`, `Source` or `Off` | `Lateness` |
/// | `idle` | after this much silence, event time follows the clock | none |
/// | `max_ahead` | how far an event time may be past its arrival, or `"off"` | `"5m"` |
/// | `max_record` | the size limit of one record | `"1MiB"` |
/// | `time` | `Field` or `EntryId` | `Field` |
/// | `payload` | the field of an entry that holds its JSON, such as `"data"` | `"payload"` |
/// | `connection` | the name of the host's connection that has the stream | the default one |
/// | `stages` | `[Stage, …]`, run on each record in order | none |
/// | `decoder` | a type that implements `Decoder` | JSON or flat fields |
/// | `statics` | `["name", …]`, the static inputs that it depends on | none |
/// | `name`, `renamed_from` | the subscription's name, and the one before it | the source |
/// | `start` | `Earliest`, `Latest`, `At("time")`, or `After("name")` to cut over from that subscription of the flow | `Earliest` |
/// | `until` | the time of arrival at which the input ends | never |
/// | `empty` | how many windows in a row run although they have no records | none |
/// | `partitions` | `4` reads `source.0` to `source.3`; `ByKey(4)` says that the key decides which, as does `ByKey` for a Kafka topic | one stream, or all of a topic |
/// | `clock_offset`, `clock_drift` | a correction of event times: `"-250ms"`, or `"-250ms -300ppm from 2026-01-01T00:00:00Z"` | none |
/// | `inputs` | `[name("source", key = value, …), …]`, for an `Aligned` or `Joined`; the first string then only names the subscription | one source |
/// | `optional`, `cadence` | of an input: `true` if windows do not wait for it; its longest pause that is not a gap | required; none |
/// | `before`, `after`, `max_matches` | of a join: how far a right record may be from a left one; the most pairs in a window | required |
/// | `on`, `max_held`, `max_held_bytes` | of a join's input: the field to match; the most records and bytes that it holds | no key; required |
/// | `checkpoint` | how often to checkpoint | `"5s"` |
/// | `parallelism` | how many windows run at once | `1` |
#[proc_macro_attribute]
pub fn stream_trigger(args: TokenStream, item: TokenStream) -> TokenStream {
    flow::attribute(flow::Attribute::Trigger, args.into(), item.into()).into()
}

/// Names a piece of logic. The methods of the `impl` block decide what kind it is.
///
/// `#[capability("id", version = "1.0.0", effects = none)]`
///
/// | Key | Value | Default |
/// |---|---|---|
/// | `version` | `"MAJOR.MINOR.PATCH"` | required |
/// | `effects` | `none`, `idempotent`, `transactional` or `at_least_once` | required |
/// | `authorization` | `Internal`, `Authenticated` or `Permission("name")` | `Internal` |
/// | `allow_impure` | why it may read the clock, randomness or the environment with `effects = none` | refused |
///
/// | Kind | Methods, each on `&self` |
/// |---|---|
/// | step | `run(&Input) -> Output`; it may be `async`, return a `Result`, and also take `&StepContext` and, if transactional, `&mut` the connection |
/// | fold | `add(&mut Accumulator, &Record)`; `init() -> Accumulator` unless that is `Default`; `merge(&mut Accumulator, Accumulator)` unless it is `Merge` |
/// | stage | one of `filter(&T) -> bool`, `map(T) -> U` and `expand(T) -> Vec<U>`, or its `_batch` form, from `&[T]` to a `Vec` of those results; it may return a `Result` |
/// | two-phase sink | `stage(&Input) -> Staged`, `commit(&Staged)` and `recover()`, each written like `run` |
#[proc_macro_attribute]
pub fn capability(args: TokenStream, item: TokenStream) -> TokenStream {
    capability::attribute(args.into(), item.into()).into()
}

/// Makes a struct a stream's record, an event that flows emit, or both.
///
/// | Attribute | On | Meaning |
/// |---|---|---|
/// | `#[event_time]` | one `EventTime` field | when it happened; `unit = "ms"`, `zone = "Europe/Berlin"` and `format = "%d/%m/%Y %H:%M"` say how to read the record's numbers, local times and dates |
/// | `#[event_end]` | an `EventTime` or `Option<EventTime>` field | when it ended; it joins every window that it overlaps |
/// | `#[event_id]` | any field | a record that repeats this and the time is a `duplicate` |
/// | `#[event("name", version = "1.0.0")]` | the struct | flows may emit it, to the stream `name`; it then needs no time. `connection = "billing"` names the host's connection that has the stream. `key = field, partitions = 4` sends each to one of `name.0` to `name.3` |
#[proc_macro_derive(Event, attributes(event, event_time, event_end, event_id))]
pub fn derive_event(item: TokenStream) -> TokenStream {
    event::derive(&syn::parse_macro_input!(item)).into()
}

/// Merges two values of a struct field by field.
#[proc_macro_derive(Merge)]
pub fn derive_merge(item: TokenStream) -> TokenStream {
    merge::derive(&syn::parse_macro_input!(item)).into()
}

//! What only start-up can know. Every mistake is reported at once, before anything opens.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};

use flowx::Delivery;
use flowx_engine::capability::Effects;
use flowx_engine::capability::erased::CapabilityInfo;
use flowx_engine::flow::plan::{NodeKind, Profile};
use flowx_engine::manifest::policies_of;
use flowx_engine::trigger::{Partitions, StartAt, Trigger, TriggerInput, WatermarkRule};
use flowx_engine::windowing::registration::Registration;

use super::{Host, Unit, revisions};
use crate::source::Traits;
use crate::{Code, Error};

pub(super) fn check(host: &Host) -> Result<(), Error> {
    let mut checks = Checks {
        host,
        problems: host.config.tuning.problems(),
    };
    if host.units.is_empty() {
        checks.add("the host has no flows; add one with `.subscribe` or `.register`".into());
    }
    if cfg!(not(feature = "http")) && host.config.tuning.http.is_some() {
        checks.add(
            "FLOWX_HTTP is set, and this build has no HTTP server; enable the `http` feature of flowx-hosting, or unset it"
                .into(),
        );
    }
    checks.flow_names();
    checks.capability_ids();
    checks.policy_names();
    checks.static_inputs();
    for unit in &host.units {
        checks.flow(unit);
        checks.delivery(unit);
        unit.capabilities()
            .into_iter()
            .for_each(|capability| checks.capability(unit, capability));
        if let Some(Registration { trigger, .. }) = unit.registration() {
            for problem in revisions::problems(host, &unit.plan, trigger) {
                checks.add(problem);
            }
            for input in &trigger.inputs {
                checks.input(&unit.label(), trigger, input);
            }
        }
    }
    match &checks.problems[..] {
        [] => Ok(()),
        [only] => Err(Error::new(Code::Start, only)),
        all => Err(Error::new(
            Code::Start,
            format_args!("{} problems:\n- {}", all.len(), all.join("\n- ")),
        )),
    }
}

struct Checks<'a> {
    host: &'a Host,
    problems: Vec<String>,
}

impl Checks<'_> {
    fn add(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// No two flows, and no two subscriptions of one, may share a name.
    fn flow_names(&mut self) {
        let mut flows = BTreeMap::new();
        let mut subscriptions = BTreeSet::new();
        for unit in &self.host.units {
            let id = &unit.plan.info.id;
            let trigger = unit
                .registration()
                .map(|registration| &registration.trigger);
            let name = trigger.map_or("", |trigger| &trigger.name);
            let former = trigger.and_then(|trigger| trigger.renamed_from.as_deref());
            if *flows.entry(id).or_insert(unit.flow_type) != unit.flow_type {
                self.add(format!("two flows have the id `{id}`; give one another"));
            } else if ![name]
                .into_iter()
                .chain(former)
                .all(|name| subscriptions.insert((id, name)))
            {
                self.add(format!(
                    "`{}` is added twice, or its name is another trigger's `renamed_from`; add each once",
                    unit.label()
                ));
            }
            if let Some(StartAt::After(old)) = trigger.map(|trigger| &trigger.start)
                && self
                    .host
                    .units
                    .iter()
                    .any(|other| other.label() == format!("{id}/{old}"))
            {
                self.add(format!(
                    "`{}` takes over from `{old}`, which is deployed too; give the trigger a new `name`, and remove the old one",
                    unit.label()
                ));
            }
        }
    }

    /// A capability's id is all that the host knows it by.
    fn capability_ids(&mut self) {
        let mut seen = BTreeMap::new();
        for capability in self.host.units.iter().flat_map(Unit::capabilities) {
            let first = *seen.entry(&capability.id).or_insert(capability);
            if !first.is_same_as(capability) {
                self.add(format!(
                    "`{}` and `{}` both have the id `{}`; give one another",
                    first.rust_type.name, capability.rust_type.name, capability.id
                ));
            }
        }
    }

    fn policy_names(&mut self) {
        let mut seen = BTreeMap::new();
        let nodes = self
            .host
            .units
            .iter()
            .flat_map(|unit| unit.plan.body.walk());
        for (name, policy) in nodes
            .filter_map(|(_, node)| node.step())
            .flat_map(policies_of)
        {
            if *seen.entry(name.clone()).or_insert_with(|| policy.clone()) != policy {
                self.add(format!(
                    "two different policies are called `{name}`; rename one"
                ));
            }
        }
    }

    fn static_inputs(&mut self) {
        let registrations = self.host.units.iter().filter_map(Unit::registration);
        let listed: BTreeSet<&str> = registrations
            .flat_map(|registration| &registration.trigger.statics)
            .map(String::as_str)
            .collect();
        let given: BTreeSet<&str> = self
            .host
            .statics
            .inputs
            .keys()
            .map(String::as_str)
            .collect();
        for name in listed.difference(&given) {
            self.add(format!(
                "the static input `{name}` is missing; add `.static_input({name:?}, bytes)`"
            ));
        }
        for name in given.difference(&listed) {
            self.add(format!(
                "the static input `{name}` is unexpected; list it in a trigger's `statics`, or remove it"
            ));
        }
    }

    fn flow(&mut self, unit: &Unit) {
        let config = &self.host.config;
        let id = &unit.plan.info.id;
        let profile = unit.plan.info.profile;
        if profile != Profile::Ephemeral && config.store.is_none() {
            self.add(format!("the {profile:?} flow `{id}` needs a journal; use `Config::from_env`, `Config::embedded` or `.journal`"));
        }
        for (path, node) in unit.plan.body.walk() {
            match &node.kind {
                NodeKind::Mistake(mistake) => {
                    self.add(format!("flow `{id}`, at `{path}`: {mistake}"))
                }
                NodeKind::Emit(_) | NodeKind::Send(_) if profile == Profile::Ephemeral => {
                    self.add(format!(
                        "the Ephemeral flow `{id}` has no outbox for `{path}`; make it Durable"
                    ));
                }
                NodeKind::Send(send) if config.sink_named(&send.sink).is_none() => {
                    self.add(format!("flow `{id}` sends rows to the sink `{0}`, which the host lacks; give the configuration `.sink({0:?}, …)`", send.sink));
                }
                NodeKind::Emit(emit)
                    if emit.connection.is_none() && config.has_feed(&emit.event) =>
                {
                    self.add(format!("flow `{id}` emits `{}`, and inputs with that name read a feed instead; rename one", emit.event));
                }
                NodeKind::Emit(emit) => {
                    if let Err(way_on) = config.publisher_of(emit.connection.as_deref()) {
                        self.add(format!(
                            "flow `{id}` emits `{}`, which has nowhere to go; {way_on}",
                            emit.event
                        ));
                    }
                }
                _ => {}
            }
        }
    }

    fn delivery(&mut self, unit: &Unit) {
        let info = &unit.plan.info;
        let config = &self.host.config;
        let of_steps = unit
            .plan
            .weakest_step()
            .map(|(delivery, path)| (delivery, format!("the step `{path}`")));
        let inputs = unit
            .registration()
            .into_iter()
            .flat_map(|registration| &registration.trigger.inputs);
        let sources = inputs.filter_map(|input| config.inflow_of(input).ok());
        let source = sources
            .map(|source| source.traits())
            .min_by_key(Traits::delivery);
        let of_source =
            source.map(|traits| (traits.delivery(), format!("its source ({})", traits.name)));
        let of_profile = (info.profile == Profile::Ephemeral)
            .then(|| (Delivery::BestEffort, "the Ephemeral profile".to_owned()));
        let of_flow = [of_steps, of_source.clone(), of_profile];
        let mut demands = Vec::from(of_flow.map(|part| (info.delivery, part)));
        for send in unit.plan.sends() {
            let of_sink = config.sink_named(&send.sink).map(|sink| {
                let traits = sink.traits();
                (
                    traits.delivery,
                    format!("its sink `{}` ({})", send.sink, traits.name),
                )
            });
            demands.push((info.delivery.max(send.delivery), of_sink));
            demands.push((send.delivery, of_source.clone()));
        }
        for demand in demands {
            if let (Some(requested), Some((delivery, part))) = demand
                && delivery < requested
            {
                self.add(format!("flow `{}` requests {requested} delivery, but {part} gives {delivery}; strengthen that, or request less", info.id));
            }
        }
    }

    fn capability(&mut self, unit: &Unit, capability: &CapabilityInfo) {
        let host = self.host;
        let id = &capability.id;
        let rust_type = capability.rust_type;
        if unit.stream.is_some() && !capability.authorization.admits(None) {
            self.add(format!(
                "the stream flow `{}` may not call `{id}`, which asks for a principal",
                unit.plan.info.id
            ));
        }
        if host
            .interceptor
            .as_ref()
            .is_some_and(|interceptor| interceptor.replaces(id))
        {
            return;
        }
        let value = capability.value_in(&host.provided);
        if value.is_none_or(|value| Any::type_id(&*value) != rust_type.id) {
            self.add(format!("the capability `{id}` is not provided; add `.provide(…)` with a `{}`, or derive `Default` if it has no fields", rust_type.name));
        }
        if capability.effects == Effects::Transactional
            && unit.plan.info.profile == Profile::Ephemeral
        {
            self.add(format!(
                "the Ephemeral flow `{}` has no transaction for `{id}`; make it Durable",
                unit.plan.info.id
            ));
        } else if let (Some(wanted), Some(store)) = (capability.transaction, &host.config.store)
            && !store.lends(wanted.id)
        {
            self.add(format!(
                "`{id}` takes a `{}`, but the journal is {}; take `&mut Sql`, or that database's connection",
                wanted.name,
                store.name()
            ));
        }
    }

    fn input(&mut self, label: &str, trigger: &Trigger, input: &TriggerInput) {
        let traits = match self.host.config.inflow_of(input) {
            Ok(source) => source.traits(),
            Err(way_on) => return self.add(format!("`{label}` has no source; {way_on}")),
        };
        let capacity = self.host.config.tuning.channel_capacity;
        let needs_arrivals = input.time_from_entry_id
            || trigger.until.is_some()
            || matches!(trigger.start, StartAt::At(_));
        let has = |rule| input.watermark == rule;
        let never_ends = !traits.is_finite && trigger.until.is_none();
        let feed = self
            .host
            .config
            .feed_of(input)
            .map(|configured| configured.feed.traits());
        let skips = matches!(trigger.start, StartAt::Latest | StartAt::At(_));
        let is_same_feed =
            |other: &&TriggerInput| other.connection.is_none() && other.source == input.source;
        let mismatches = [
            (
                feed.is_some() && input.partitions != Partitions::Whole,
                "has no partitions; remove `partitions`",
            ),
            (
                feed.is_some_and(|feed| feed.has_history) && skips,
                "gives all that it has, and cannot skip to a `start`; remove that",
            ),
            (
                feed.is_some() && trigger.inputs.iter().filter(is_same_feed).count() > 1,
                "can be only one input of a trigger; add the feed again under a second name",
            ),
            (
                has(WatermarkRule::Source) && !traits.gives_watermarks,
                "gives no watermarks; use `lateness` instead of `watermark = Source`",
            ),
            (
                has(WatermarkRule::Off) && never_ends && !trigger.has_cuts,
                "never ends, so with `watermark = Off` no window would close; add `until`, or use a finite source",
            ),
            (
                input.partitions == Partitions::ByKeyUncounted && traits.partitioner.is_none(),
                "cannot count partitions; give their number, as in `partitions = ByKey(4)`",
            ),
            (
                needs_arrivals && !traits.gives_arrivals,
                "has no arrival times, which `start = At`, `until` and `time = EntryId` need",
            ),
            (
                traits.min_batch > capacity.min(traits.max_batch),
                "has a `min_batch` above its `max_batch` or the `channel_capacity`",
            ),
        ];
        // The test kit moves time itself.
        for (_, mismatch) in mismatches
            .into_iter()
            .filter(|(applies, _)| *applies && self.host.interceptor.is_none())
            .collect::<Vec<_>>()
        {
            self.add(format!(
                "`{label}`: its source ({}) {mismatch}",
                traits.name
            ));
        }
    }
}

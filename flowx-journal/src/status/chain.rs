//! Which subscriptions feed which, and what follows from that for a deploy and for a status.

use std::collections::BTreeSet;

use flowx::Delivery;
use flowx_spec::format_duration;

use super::report::{InputOutline, Outline};
use crate::store::Port;

/// The subscriptions of a journal, or of a host.
pub struct Chains<'a>(pub Vec<&'a Outline>);

impl<'a> Chains<'a> {
    /// Returns the subscriptions that emit to an input's stream, each with the port as it has that.
    pub(super) fn feeding(
        &self,
        input: &InputOutline,
    ) -> impl Iterator<Item = (&'a Outline, &'a Port)> {
        self.0.iter().filter_map(|outline| {
            let mut ports = outline.emits.iter();
            Some((
                *outline,
                ports.find(|port| port.stream == input.port.stream)?,
            ))
        })
    }

    /// Returns each subscription that this one's records can come through, with the way from there to this one.
    fn above(&self, own: &'a Outline) -> Vec<(&'a Outline, String)> {
        let mut found = vec![(own, format!("`{}`", own.name))];
        let mut names = BTreeSet::new();
        let mut next = 0;
        while let Some((reader, way)) = found.get(next).cloned() {
            let feeders = reader.inputs.iter().flat_map(|input| self.feeding(input));
            for (feeder, _) in feeders.filter(|(feeder, _)| names.insert(&feeder.name)) {
                found.push((feeder, format!("`{}` feeds {way}", feeder.name)));
            }
            next += 1;
        }
        found.split_off(1)
    }

    /// Returns each subscription that this one's events can reach.
    pub fn below(&self, own: &Outline) -> Vec<&'a Outline> {
        let is_fed = |reader: &&'a Outline| {
            let mut above = self.above(reader).into_iter();
            above.any(|(feeder, _)| feeder.name == own.name)
        };
        self.0.iter().copied().filter(is_fed).collect()
    }

    /// Says that a subscription's windows would miss the corrections of one that feeds it, if they would.
    fn misses_corrections(&self, own: &Outline) -> Option<String> {
        let chained = own.inputs.iter().filter(|input| input.can_be_chained);
        let mut feeders = chained.flat_map(|input| self.feeding(input));
        let (feeder, needed) = feeders.find_map(|(feeder, _)| {
            let windows = own.windows.as_ref().zip(feeder.windows.as_ref());
            let length = feeder.corrections?;
            let needed = length + windows.map_or(0, |(own, above)| own.lead_over(above));
            (Some(needed) > own.corrections).then_some((feeder, needed))
        })?;
        let length = format_duration(feeder.corrections?);
        let needed = format_duration(needed);
        Some(format!(
            "`{}` feeds it and corrects its windows for {length} after they end, so this one's would stay short; give the trigger `corrections = \"{needed}\"` or more, which needs a fold or aggregates",
            feeder.name
        ))
    }

    /// Returns the weakest delivery of the way on which records come to a subscription, and what gives that.
    pub(super) fn weakest_link(&self, own: &'a Outline) -> Option<(Delivery, String)> {
        let above: Vec<_> = self
            .above(own)
            .into_iter()
            .map(|(outline, _)| outline)
            .collect();
        let sources = above.iter().filter_map(|outline| {
            Some((
                outline.of_sources?,
                format!("the source of `{}`", outline.name),
            ))
        });
        let inputs = above
            .iter()
            .chain([&own])
            .flat_map(|outline| &outline.inputs);
        let unstamped =
            inputs.filter(|input| !input.keeps_stamps && self.feeding(input).next().is_some());
        let repeating = unstamped.map(|input| {
            (
                Delivery::AtLeastOnce,
                format!(
                    "the stream `{}`, whose source keeps no stamps,",
                    input.port.stream
                ),
            )
        });
        sources.chain(repeating).min()
    }

    /// Returns why a subscription cannot run among these, if it cannot.
    pub fn misfit(&self, own: &'a Outline) -> Option<String> {
        if let Some((_, way)) = self
            .above(own)
            .iter()
            .find(|(outline, _)| outline.name == own.name)
        {
            return Some(format!(
                "{way}, so its windows would wait for themselves; give one of the events another name, or run `flowx retire` for a subscription that is no longer deployed"
            ));
        }
        for input in &own.inputs {
            if let Some((_, port)) = self.feeding(input).find(|(_, port)| !input.fits(port)) {
                return Some(other_partitions(port, &input.port));
            }
        }
        if let Some(missed) = self.misses_corrections(own) {
            return Some(missed);
        }
        let (delivery, link) = self.weakest_link(own)?;
        let requested = own.requested.filter(|requested| delivery < *requested)?;
        Some(format!(
            "it requests {requested} delivery, but {link} gives {delivery}; strengthen that, or request less"
        ))
    }
}

/// Says that a stream is emitted to with other partitions than it is read with.
pub fn other_partitions(emitted: &Port, read: &Port) -> String {
    let spelt = |port: &Port| {
        port.partitions
            .map_or("one stream".into(), |count| format!("{count} partitions"))
    };
    format!(
        "the events of `{}` go to {}, and the trigger reads {}; give the event and the trigger the same `partitions`",
        emitted.stream,
        spelt(emitted),
        spelt(read)
    )
}

//! The keys of a trigger that move no window's bounds, and so may change under a running subscription.
//!
//! A restart reads entries again, and must place them as it did before. So each lane's checkpoint
//! keeps the rules that were replaced, each with the last entry to which it applies.

use std::collections::BTreeMap;

use flowx_spec::{micros, parse_duration};
use serde::{Deserialize, Serialize};

use crate::page::{EntryId, Page};
use crate::trigger::{OnLate, Trigger, TriggerInput, WatermarkRule};

/// How one lane's entries are placed. A stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// `None` where the records do not move the watermark.
    pub lateness: Option<i64>,
    /// How far a record may be ahead of its arrival; `None` where there is no limit.
    pub max_ahead: Option<i64>,
    /// The most bytes in one record.
    pub max_record: usize,
    /// Whether a record that has missed one window joins none.
    pub diverts_whole: bool,
    /// Whether the flows that emit to the stream move the watermark, in place of the records.
    #[serde(default)]
    pub is_chained: bool,
}

impl Rules {
    /// The fields of a declaration that may change. An advance is stored once it is made, so `idle` needs no history.
    pub const FIELDS: [&str; 5] = ["lateness", "max_ahead", "max_record", "on_late", "idle"];

    /// Returns the rules that a trigger declares for the input with this index.
    pub fn of(trigger: &Trigger, input: usize) -> Self {
        let input = &trigger.inputs[input];
        Self {
            lateness: match input.watermark {
                WatermarkRule::Lateness(lateness) => Some(lateness),
                WatermarkRule::Source | WatermarkRule::Off => None,
            },
            max_ahead: input.max_ahead,
            max_record: input.max_record,
            diverts_whole: trigger.on_late != OnLate::JoinOpen,
            is_chained: false,
        }
    }

    /// The rules that a stored declaration spells out for an input. A checkpoint of format 1 has none of its own.
    pub fn declared(declaration: &BTreeMap<String, String>, input: &TriggerInput) -> Option<Self> {
        let field = |name: &str| match input.name.as_str() {
            "" => declaration.get(name),
            input => declaration.get(&format!("{input}.{name}")),
        };
        let duration = |name| parse_duration(field(name)?).ok().map(micros);
        Some(Self {
            lateness: duration("lateness"),
            max_ahead: duration("max_ahead"),
            max_record: field("max_record")?.parse().ok()?,
            diverts_whole: declaration.contains_key("on_late"),
            is_chained: false,
        })
    }

    pub(crate) fn apply_to(self, input: &mut TriggerInput) {
        input.watermark = match self.lateness {
            Some(_) if self.is_chained => WatermarkRule::Source,
            Some(lateness) => WatermarkRule::Lateness(lateness),
            None => input.watermark,
        };
        input.max_ahead = self.max_ahead;
        input.max_record = self.max_record;
    }
}

/// The rules that a lane has had since its `resume`. A stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleHistory {
    /// In order, each with the last entry to which it applies.
    earlier: Vec<(EntryId, Rules)>,
    /// The rules for all later entries.
    pub present: Rules,
}

impl RuleHistory {
    /// Begins a history in which these rules have always applied.
    pub fn new(present: Rules) -> Self {
        Self {
            earlier: Vec::new(),
            present,
        }
    }

    /// Applies `rules` to the entries after `last`, or after the last to which earlier rules still apply.
    pub fn change_after(&mut self, last: EntryId, rules: Rules) {
        if self
            .earlier
            .last()
            .is_none_or(|(through, _)| *through < last)
        {
            self.earlier.push((last, self.present));
        }
        self.present = rules;
    }

    /// Says whether the entries after `last` are chained, and leaves their other rules alone.
    pub fn chain_after(&mut self, last: EntryId, is_chained: bool) {
        let later = self
            .earlier
            .partition_point(|(through, _)| *through <= last);
        let next = self
            .earlier
            .get(later)
            .map_or(self.present, |(_, rules)| *rules);
        if next.is_chained == is_chained && self.present.is_chained == is_chained {
            return;
        }
        for (_, rules) in &mut self.earlier[later..] {
            rules.is_chained = is_chained;
        }
        self.present.is_chained = is_chained;
        self.earlier.insert(later, (last, next));
    }

    /// The rules for a page's first entry, and the last entry to which they apply if they have been replaced.
    pub fn at_start_of(&self, page: &Page) -> (Rules, Option<EntryId>) {
        let first = page.entries().next().map(|entry| entry.id());
        let earlier = self
            .earlier
            .iter()
            .find(|(through, _)| first.is_some_and(|first| first <= *through));
        earlier.map_or((self.present, None), |(through, rules)| {
            (*rules, Some(*through))
        })
    }

    pub(crate) fn forget_through(&mut self, entry: EntryId) {
        self.earlier.retain(|(through, _)| *through > entry);
    }

    pub(crate) fn pull_back(&mut self, tail: EntryId) {
        self.earlier
            .iter_mut()
            .for_each(|(through, _)| *through = tail.min(*through));
    }
}

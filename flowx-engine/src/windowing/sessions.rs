//! Open session windows.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::footprint::{Footprint, allocation, drain_shrinking};
use super::open::{Closed, Open, Totals};
use super::snapshot::Place;
use super::{Accumulate, Offer, Point};
use crate::record::Record;
use crate::stream::{Key, Reason};

pub(super) struct Sessions<K, S> {
    gap: i64,
    cut: Option<i64>,
    /// Each key's sessions, by group and then start. Within a group they do not touch.
    by_key: HashMap<K, VecDeque<Session<S>>>,
    /// One reminder for each session, by [`Session::reminder`]. It is moved when it comes due, not by each record.
    reminders: BTreeMap<(i64, u64), (K, Place)>,
}

struct Session<S> {
    /// Its group is the multiple of `cut` in which its records start.
    place: Place,
    /// An end that the session had once, and its hold.
    reminder: (i64, u64),
    window: Open<S>,
}

/// The first of a key's sessions in `group` that reaches `instant`, or where one would go.
fn first_reaching<S>(sessions: &VecDeque<Session<S>>, group: i64, instant: i64) -> usize {
    sessions.partition_point(|session| (session.place.group, session.place.end) < (group, instant))
}

impl<K: Key, S> Sessions<K, S> {
    pub fn new(gap: i64, cut: Option<i64>) -> Self {
        Self {
            gap,
            cut,
            by_key: HashMap::default(),
            reminders: BTreeMap::new(),
        }
    }

    /// What a session of this key takes in the tables here, and in the list of those that close together.
    pub fn slot_bytes(key: &K) -> usize {
        // A hash table that grows has its old and its new buckets at once, and a tree is half empty.
        let by_key =
            3 * size_of::<(K, VecDeque<Session<S>>)>() + allocation(size_of::<Session<S>>());
        let reminder = 2 * size_of::<((i64, u64), (K, Place))>() + Footprint::of(key).heap;
        let hold = 2 * size_of::<(u64, Point)>();
        by_key + reminder + hold + size_of::<Closed<K, S>>()
    }

    pub fn place<T, A: Accumulate<T, State = S>>(
        &mut self,
        totals: &mut Totals<A>,
        watermark: i64,
        record: Record<T>,
        offer: &Offer<'_, K>,
        origin: impl Fn() -> Option<Point>,
    ) -> Option<Reason> {
        let start = record.time().as_micros();
        let group = self.cut.map_or(0, |cut| start.div_euclid(cut));
        let place = Place {
            group,
            start,
            end: offer.end.unwrap_or(start) + self.gap,
        };
        if let Some(sessions) = self.by_key.get_mut(offer.key) {
            let first = first_reaching(sessions, group, start);
            let touching = sessions
                .range(first..)
                .take_while(|next| next.place.group == group && next.place.start <= place.end)
                .count();
            if sessions
                .range(first..first + touching)
                .any(|session| session.window.repeats(start, offer))
            {
                return Some(Reason::Duplicate);
            }
            for _ in 1..touching {
                let Some(mut later) = sessions.remove(first + 1) else {
                    break;
                };
                let session = &mut sessions[first];
                // The older reminder survives, as its hold is the earlier one.
                if later.reminder.1 < session.reminder.1 {
                    std::mem::swap(&mut later.reminder, &mut session.reminder);
                }
                self.reminders.remove(&later.reminder);
                totals.release(later.reminder.1);
                session.place.end = later.place.end;
                totals.merge(
                    &mut session.window,
                    later.window,
                    Self::slot_bytes(offer.key),
                );
            }
            if touching > 0 {
                let session = &mut sessions[first];
                session.place = Place {
                    group,
                    start: start.min(session.place.start),
                    end: place.end.max(session.place.end),
                };
                totals.add(&mut session.window, record, offer);
                return None;
            }
        }
        if watermark > place.end {
            return Some(Reason::Late);
        }
        let mut window = totals.open(offer.key, Self::slot_bytes(offer.key));
        totals.add(&mut window, record, offer);
        self.insert(totals.hold(origin()), place, offer.key.clone(), window);
        None
    }

    /// Whether a session of this key touches `place`.
    pub fn has(&self, place: Place, key: &K) -> bool {
        let next = self
            .by_key
            .get(key)
            .and_then(|sessions| sessions.get(first_reaching(sessions, place.group, place.start)));
        next.is_some_and(|next| next.place.group == place.group && next.place.start <= place.end)
    }

    pub fn insert(&mut self, hold: u64, place: Place, key: K, window: Open<S>) {
        let reminder = (place.end, hold);
        self.reminders.insert(reminder, (key.clone(), place));
        let sessions = self
            .by_key
            .entry(key)
            .or_insert_with(|| VecDeque::with_capacity(1));
        sessions.insert(
            first_reaching(sessions, place.group, place.start),
            Session {
                place,
                reminder,
                window,
            },
        );
    }

    /// A watermark at or below the lowest that closes a session.
    #[inline]
    pub fn next_due(&self) -> Option<i64> {
        self.reminders
            .first_key_value()
            .map(|((end, _), _)| end + 1)
    }

    pub fn earliest_start(&self) -> Option<i64> {
        let firsts = self.by_key.values().filter_map(VecDeque::front);
        firsts.map(|session| session.place.start).min()
    }

    pub fn open_windows(&self) -> usize {
        self.reminders.len()
    }

    /// Moves due reminders to their sessions' present ends, until the first is a session that closes.
    pub fn is_due(&mut self, watermark: i64) -> bool {
        while let Some(first) = self
            .reminders
            .first_entry()
            .filter(|first| first.key().0 < watermark)
        {
            let (key, place) = first.get();
            let Some(sessions) = self.by_key.get_mut(key) else {
                return true;
            };
            let at = first_reaching(sessions, place.group, place.start);
            let Some(session) = sessions
                .get_mut(at)
                .filter(|session| session.place.end > first.key().0)
            else {
                return true;
            };
            session.reminder.0 = session.place.end;
            let moved = first.remove();
            self.reminders.insert(session.reminder, moved);
        }
        false
    }

    pub fn close_due<A>(
        &mut self,
        totals: &mut Totals<A>,
        watermark: i64,
        out: &mut impl FnMut(Closed<K, S>),
    ) {
        let mut closed = Vec::new();
        while self.is_due(watermark)
            && let Some(((_, hold), (key, place))) = self.reminders.pop_first()
        {
            totals.release(hold);
            let Some(sessions) = self.by_key.get_mut(&key) else {
                continue;
            };
            let Some(session) = sessions.remove(first_reaching(sessions, place.group, place.start))
            else {
                continue;
            };
            if sessions.is_empty() {
                self.by_key.remove(&key);
            }
            closed.push(totals.close(
                (session.place.start, session.place.end),
                key,
                session.window,
            ));
        }
        if self.by_key.capacity() > 4 * self.by_key.len() + 64 {
            self.by_key.shrink_to(2 * self.by_key.len());
        }
        closed.sort_unstable_by(|a, b| (a.end, a.start, &a.key).cmp(&(b.end, b.start, &b.key)));
        drain_shrinking(closed).for_each(out);
    }

    pub fn windows(&mut self) -> impl Iterator<Item = (Place, &K, &mut Open<S>)> {
        let by_key = self.by_key.iter_mut();
        by_key.flat_map(|(key, sessions)| {
            sessions
                .iter_mut()
                .map(move |session| (session.place, key, &mut session.window))
        })
    }

    pub fn bookkeeping(&self) -> usize {
        self.by_key.capacity() + self.reminders.len()
    }
}

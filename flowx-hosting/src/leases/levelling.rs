//! Spreads the shares over the nodes, moving as few as it can.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::journal::Roster;

/// Who should hold each of the roster's leases; `None` where no node offers to.
///
/// Nodes end within one share of each other in each subscription, and as near as that allows overall.
pub(super) fn level(roster: &Roster) -> Vec<Option<Uuid>> {
    let mut nodes: Vec<_> = roster.members.iter().collect();
    nodes.sort_by_key(|member| (&member.holder.node, member.holder.id));
    let mut loads = Loads {
        total: vec![0; nodes.len()],
        within: BTreeMap::new(),
    };
    for (node, member) in nodes.iter().enumerate() {
        for subscription in &member.subscriptions {
            loads
                .within
                .entry(*subscription)
                .or_default()
                .insert(node, 0);
        }
    }

    let mut owners = Vec::new();
    for lease in &roster.leases {
        let node = nodes
            .iter()
            .position(|member| Some(member.holder.id) == lease.holder);
        owners.push(node.filter(|node| loads.add(lease.share.subscription, *node, 1)));
    }
    for (lease, owner) in roster
        .leases
        .iter()
        .zip(&mut owners)
        .filter(|(_, owner)| owner.is_none())
    {
        let subscription = lease.share.subscription;
        *owner = loads
            .lightest(subscription)
            .filter(|node| loads.add(subscription, *node, 1));
    }
    // Each move lowers the spread within a subscription, or keeps that and lowers it overall, so this ends.
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for (lease, owner) in roster.leases.iter().zip(&mut owners).rev() {
            let subscription = lease.share.subscription;
            let Some((from, to)) = owner.zip(loads.lightest(subscription)) else {
                continue;
            };
            let heavy = loads.of(subscription, from);
            let light = loads.of(subscription, to);
            if heavy.0 > light.0 + 1 || (heavy.0 > light.0 && heavy.1 > light.1 + 1) {
                loads.add(subscription, from, -1);
                loads.add(subscription, to, 1);
                *owner = Some(to);
                has_moved = true;
            }
        }
    }
    owners
        .into_iter()
        .map(|owner| Some(nodes[owner?].holder.id))
        .collect()
}

/// How many shares each node has: in all, and in each subscription that it offers to serve.
struct Loads {
    total: Vec<i32>,
    within: BTreeMap<i64, BTreeMap<usize, i32>>,
}

impl Loads {
    /// Returns whether the node serves the subscription.
    fn add(&mut self, subscription: i64, node: usize, shares: i32) -> bool {
        let Some(within) = self
            .within
            .get_mut(&subscription)
            .and_then(|nodes| nodes.get_mut(&node))
        else {
            return false;
        };
        *within += shares;
        self.total[node] += shares;
        true
    }

    fn of(&self, subscription: i64, node: usize) -> (i32, i32) {
        (self.within[&subscription][&node], self.total[node])
    }

    fn lightest(&self, subscription: i64) -> Option<usize> {
        let nodes = self.within.get(&subscription)?.iter();
        nodes
            .min_by_key(|(node, within)| (**within, self.total[**node]))
            .map(|(node, _)| *node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::{Holder, LeaseState, Member, ShareId};

    /// Takes each node's subscriptions, and each lease's subscription and holder.
    fn levelled(nodes: &[&[i64]], leases: &[(i64, Option<u128>)]) -> Vec<Option<u128>> {
        let members = (0..).zip(nodes).map(|(id, subscriptions)| Member {
            holder: Holder {
                id: Uuid::from_u128(id),
                node: String::new(),
            },
            subscriptions: subscriptions.to_vec(),
        });
        let leases = (0..)
            .zip(leases)
            .map(|(number, (subscription, holder))| LeaseState {
                share: ShareId {
                    subscription: *subscription,
                    number,
                },
                token: 1,
                witness: 0,
                holder: holder.map(Uuid::from_u128),
                has_queued: false,
                is_paused: false,
            });
        let roster = Roster {
            members: members.collect(),
            leases: leases.collect(),
        };
        level(&roster)
            .into_iter()
            .map(|owner| owner.map(|id| id.as_u128()))
            .collect()
    }

    #[test]
    fn a_new_node_takes_only_what_levels_the_load() {
        let held = [0, 0, 0, 1, 1, 1].map(|node| (7, Some(node)));
        assert_eq!(
            levelled(&[&[7], &[7], &[7]], &held),
            [0, 0, 2, 1, 1, 2].map(Some)
        );
        assert_eq!(
            levelled(&[&[7], &[7]], &held[..5]),
            [0, 0, 0, 1, 1].map(Some)
        );
    }

    #[test]
    fn subscriptions_of_one_share_spread_too() {
        let all: &[i64] = &[1, 2, 3];
        assert_eq!(
            levelled(&[all; 3], &[1, 2, 3].map(|id| (id, Some(0)))),
            [0, 2, 1].map(Some)
        );
    }

    #[test]
    fn a_share_goes_only_to_a_node_that_serves_its_subscription() {
        let leases = [(1, None), (1, Some(1)), (1, Some(9)), (3, None)];
        assert_eq!(
            levelled(&[&[1], &[2]], &leases),
            [Some(0), Some(0), Some(0), None]
        );
    }
}

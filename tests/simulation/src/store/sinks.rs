//! The rows that wait in the journal for the one simulated sink.

use std::collections::BTreeMap;

use flowx_journal::store::{EpochWrite, Parcel, ShareId, Shipment, StoredEpoch, Unsent};

#[derive(Clone, Default)]
pub struct Sinks {
    last_parcel: i64,
    parcels: BTreeMap<(ShareId, i64), Parcel>,
    /// Each share's epoch, with the parcels that it has taken.
    epochs: BTreeMap<ShareId, (StoredEpoch, Vec<i64>)>,
    pub refused: Vec<String>,
}

impl Sinks {
    pub(super) fn add(&mut self, share: ShareId, parcels: &[Parcel]) {
        for parcel in parcels {
            self.last_parcel += 1;
            self.parcels
                .insert((share, self.last_parcel), parcel.clone());
        }
    }

    fn waiting(&self, share: ShareId) -> impl Iterator<Item = (i64, &Parcel)> {
        let own = self.parcels.range((share, 0)..=(share, i64::MAX));
        own.map(|((_, number), parcel)| (*number, parcel))
    }

    pub(super) fn unsent(&self, share: ShareId) -> Vec<Unsent> {
        let parcels = || self.waiting(share).map(|(_, parcel)| parcel);
        Vec::from_iter(parcels().next().map(|first| Unsent {
            sink: first.sink.clone(),
            parcels: parcels().count() as u64,
            rows: parcels().map(|parcel| parcel.rows as u64).sum(),
            bytes: parcels().map(|parcel| parcel.body.len() as u64).sum(),
        }))
    }

    pub(super) fn shipment(&self, share: ShareId, max_rows: usize) -> Shipment {
        let begun = self.epochs.get(&share);
        let mut parcels = Vec::new();
        let mut rows = 0;
        for (number, parcel) in self.waiting(share) {
            if begun.map_or(rows < max_rows, |(_, taken)| taken.contains(&number)) {
                rows += parcel.rows;
                parcels.push((number, parcel.body.clone()));
            }
        }
        Shipment {
            epoch: begun.map(|(epoch, _)| epoch.clone()),
            parcels,
        }
    }

    pub(super) fn write_epoch(&mut self, share: ShareId, write: EpochWrite<'_>) {
        let refused = write.refusal.map(|refusal| refusal.row.to_owned());
        self.refused.extend(refused);
        let mut taken = Vec::from(write.takes);
        if let Some((earlier, its_parcels)) = self.epochs.remove(&share) {
            assert_eq!(earlier.id, write.epoch.id, "a share has two epochs");
            taken.extend(its_parcels);
        }
        if write.epoch.is_finished() {
            self.parcels
                .retain(|(_, number), _| !taken.contains(number));
        } else {
            self.epochs.insert(share, (write.epoch.clone(), taken));
        }
    }
}

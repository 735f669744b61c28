//! Finds the replication slots that feeds keep, in the databases that the environment names.

use flowx_hosting::status::FeedStatus;
use flowx_hosting::{Postgres, Slot};

use crate::error::Error;
use crate::servers::{POSTGRES, Servers, variable};

pub struct FoundSlot {
    pub slot: Slot,
    pub database: Postgres,
    /// The variable that names its database.
    pub variable: String,
}

/// The names of the slots that the journal has for some feeds.
pub fn names(feeds: &[FeedStatus]) -> impl Iterator<Item = &str> {
    let holds = feeds.iter().filter_map(|feed| feed.hold.as_ref());
    holds
        .filter(|hold| hold.kind == Slot::KIND)
        .map(|hold| &*hold.name)
}

/// FlowX's slots in the journal's database and in each named one.
pub fn find_all(servers: &Servers) -> Result<Vec<FoundSlot>, Error> {
    let keys = std::env::vars_os().filter_map(|(key, _)| key.into_string().ok());
    let keys = keys.filter(|key| key == POSTGRES || key.starts_with(&format!("{POSTGRES}_")));
    let mut found = Vec::<FoundSlot>::new();
    for key in keys {
        let Some(connection) = variable(&key)? else {
            continue;
        };
        let database = servers.call(Postgres::connect_as(&key, &connection))?;
        let slots = async { database.slots().await.map_err(|error| error.within(&key)) };
        for slot in servers.call(slots)? {
            // Two variables may name one database.
            if found.iter().all(|known| known.slot.name != slot.name) {
                found.push(FoundSlot {
                    slot,
                    database: database.clone(),
                    variable: key.clone(),
                });
            }
        }
    }
    Ok(found)
}

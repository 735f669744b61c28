//! The kinds of failure that the journal and the connectors of databases tell apart.

/// Why a database has failed a statement or a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SqlFault {
    /// The server is down, hung, read-only or out of something. The connection is in doubt.
    Outage,
    /// The server allows this role no more connections.
    Crowded,
    /// The server refuses this user or database.
    Credentials,
    /// An earlier statement of the transaction failed.
    Spoiled,
    /// The statement clashed with another transaction's.
    Conflict,
    /// A unique key is taken.
    Duplicate,
    /// The database will never take one of the values.
    Value,
    /// The statement is wrong, or not allowed.
    Statement,
}

impl SqlFault {
    /// Whether waiting may mend it.
    pub fn may_pass(self) -> bool {
        matches!(
            self,
            Self::Outage | Self::Crowded | Self::Spoiled | Self::Conflict
        )
    }
}

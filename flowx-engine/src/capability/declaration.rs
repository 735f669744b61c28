//! What a capability declares about itself, and what follows for a flow.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Principal;

/// What a step does beyond returning its output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[doc(hidden)]
pub enum Effects {
    None,
    Transactional,
    Idempotent,
    AtLeastOnce,
}

impl Effects {
    /// Whether a rollback cannot take the effect back.
    pub fn is_outside(self) -> bool {
        matches!(self, Self::Idempotent | Self::AtLeastOnce)
    }

    pub fn delivery(self) -> Delivery {
        match self {
            Self::None | Self::Transactional => Delivery::ExactlyOnce,
            Self::Idempotent => Delivery::EffectivelyOnce,
            Self::AtLeastOnce => Delivery::AtLeastOnce,
        }
    }
}

/// How often a window's effects happen, from weakest to strongest.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delivery {
    /// A crash can lose records: the source cannot replay, or there is no journal.
    BestEffort,
    /// Nothing is lost, but an effect can repeat.
    AtLeastOnce,
    /// An effect can repeat, with a key that makes the repeat harmless.
    EffectivelyOnce,
    /// Every effect happens once.
    ExactlyOnce,
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Who may cause a capability to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum Authorization {
    Internal,
    Authenticated,
    Permission(&'static str),
}

impl Authorization {
    pub fn admits(self, caller: Option<&Principal>) -> bool {
        match self {
            Self::Internal => true,
            Self::Authenticated => caller.is_some_and(|caller| caller.id().is_some()),
            Self::Permission(permission) => caller.is_some_and(|caller| caller.may(permission)),
        }
    }
}

impl fmt::Display for Authorization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Internal => f.write_str("internal"),
            Self::Authenticated => f.write_str("authenticated"),
            Self::Permission(permission) => write!(f, "permission:{permission}"),
        }
    }
}

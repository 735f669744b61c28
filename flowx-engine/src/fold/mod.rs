//! Folds: windows that keep an accumulator instead of their records.
//!
//! The accumulators here compose, as a tuple or as the fields of a struct that derives `Merge`.
//!
//! ```
//! use flowx::fold::{Count, Max, Merge};
//!
//! let (mut left, mut right) = <((Count, Max), (Count, Max))>::default();
//! left.0.add();
//! left.1.add(20.5);
//! right.0.add();
//! right.1.add(None);
//! left.merge(right);
//! assert_eq!((left.0.value(), left.1.value()), (2, Some(20.5)));
//! ```

mod decimal;
mod distinct;
mod histogram;
mod numeric;
mod ordered;
mod quantiles;
mod ranked;
pub(crate) mod sketch;
mod variance;

pub use decimal::{DecimalMean, DecimalSum};
pub use distinct::Distinct;
pub use histogram::Histogram;
pub use numeric::{Count, IntegerSum, Max, Mean, Min, Sum};
pub use ordered::{First, Last};
pub use quantiles::Quantiles;
pub use ranked::{MaxBy, MinBy, Top};
pub use variance::Variance;

use crate::capability::Capability;
use crate::record::Record;

/// A capability with `init`, `add` and `merge`. `#[capability]` implements it.
#[diagnostic::on_unimplemented(
    message = "FLOWX1010: `{Self}` is not a fold",
    label = "this type has no `#[capability]` impl with an `add` method"
)]
pub trait Fold: Capability {
    /// What `add` takes.
    type Record: Send + Sync + 'static;
    /// What a window keeps. It is stored with the checkpoint.
    type Accumulator: Send + Sync + 'static;

    #[doc(hidden)]
    fn call_init(&self) -> Self::Accumulator;

    #[doc(hidden)]
    fn call_add(&self, accumulator: &mut Self::Accumulator, record: &Record<Self::Record>);

    #[doc(hidden)]
    fn call_merge(&self, accumulator: &mut Self::Accumulator, later: Self::Accumulator);
}

/// A flow's input is rewritten to name its fold through this, so that every mention gives the same error.
#[diagnostic::on_unimplemented(
    message = "FLOWX1010: `{Self}` is not a fold",
    label = "this type has no `#[capability]` impl with an `add` method",
    note = "put `#[capability(\"my.id\", version = \"1.0.0\", effects = none)]` on an `impl` block with `fn add`"
)]
#[doc(hidden)]
pub trait IsFold {
    type Itself: Fold;
}

#[diagnostic::on_unimplemented(
    message = "FLOWX1013: a window has no `{Self}` to start with",
    label = "this accumulator is not `Default`",
    note = "derive `Default` for it, or give the fold `fn init(&self) -> {Self}`"
)]
#[doc(hidden)]
pub trait Initial {
    fn initial() -> Self;
}

#[diagnostic::do_not_recommend]
impl<A: Default> Initial for A {
    fn initial() -> Self {
        Self::default()
    }
}

/// An accumulator that can take another in. A fold over one needs no `merge` of its own.
#[diagnostic::on_unimplemented(
    message = "FLOWX1013: two `{Self}` accumulators cannot be merged",
    label = "sessions that meet are merged",
    note = "give the fold `fn merge(&self, into: &mut {Self}, later: {Self})`, or derive `flowx::fold::Merge`"
)]
pub trait Merge {
    /// Adds everything that `later` has seen.
    fn merge(&mut self, later: Self);
}

macro_rules! merge_tuples {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<$($part: Merge),+> Merge for ($($part,)+) {
            fn merge(&mut self, later: Self) {
                $(self.$index.merge(later.$index);)+
            }
        }
    )+};
}

merge_tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

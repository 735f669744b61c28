//! How a column's value is divided where corrections emit several rows for one window.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Portion {
    /// Each row has the same, as it has of a key or of the window's start.
    Whole,
    /// The rows' values add up to it.
    Summand,
    /// It is the least of the rows' values.
    Least,
    /// It is the greatest of them.
    Greatest,
    /// The rows' values do not give it, as with a mean.
    Opaque,
}

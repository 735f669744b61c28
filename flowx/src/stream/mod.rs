//! What a stream flow declares and receives.

mod key;
mod record;
mod side_output;
#[doc(hidden)]
pub(crate) mod trigger;
mod window;

pub use key::{Key, KeyFrom, KeyType};
pub use record::{Position, Record};
pub use side_output::{Reason, Rejected, SideOutput};
pub use window::{Folded, Window, WindowBatch, instance_id};

//! What a stream flow declares and receives.

pub(crate) mod aligned;
mod joined;
mod key;
mod record;
mod side_output;
mod window;

pub use aligned::{Aligned, Gap, Input, RecordTypes};
pub use joined::Joined;
pub use key::{Key, KeyFrom, KeyType, partition_of};
pub use record::{Position, Record};
pub use side_output::{Reason, Rejected, SideOutput};
pub use window::{Folded, Window, WindowBatch, instance_id};

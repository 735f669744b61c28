//! What a stream flow declares and receives.

pub(crate) mod aligned;
mod all_keys;
mod batch;
mod joined;
mod key;
mod side_output;

pub use aligned::{Aligned, Gap, Input, RecordTypes};
pub use all_keys::AllKeys;
pub use batch::{Folded, WindowBatch};
pub use joined::Joined;
pub use key::{Key, KeyFrom, KeyType, partition_of};
pub use side_output::{Reason, Rejected, SideOutput};

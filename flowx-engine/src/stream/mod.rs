//! What a stream flow declares and receives.

pub(crate) mod aligned;
mod all_keys;
mod batch;
mod change;
mod cut;
mod joined;
mod key;
mod partitioner;
mod side_output;

pub use aligned::{Aligned, Gap, Input, RecordTypes};
pub use all_keys::AllKeys;
pub use batch::{Folded, WindowBatch};
pub(crate) use change::Change;
pub use cut::Cut;
pub use joined::Joined;
pub use key::{Key, KeyFrom, KeyType};
pub use partitioner::{partition_of, partition_of_json};
pub use side_output::{Reason, Rejected, SideOutput};

//! The bounded channel from a share's readers to its driver.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use flowx_engine::windowing::{Frontier, Partial};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};

use super::Decoding;
use crate::Error;

pub(crate) enum Message {
    Page {
        decoding: Decoding,
        backlog: Backlog,
        /// What the source needs to read this page again, if that has changed.
        source_state: Option<String>,
    },
    Partials {
        partials: Vec<Partial>,
        frontier: Frontier,
        backlog: Backlog,
    },
    Watermark(i64),
    /// The reader is at the tail, and has seen nothing for `length`. The read began after this many [`Looks`].
    Silence {
        length: Duration,
        looks: u64,
        source_state: Option<String>,
    },
    End,
    Stop(Error),
}

/// Whether the source has more to give at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backlog {
    CaughtUp,
    /// The read was as large as its limit allows.
    MoreWaiting,
}

/// A message keeps its room in the channel until the scan is done with it.
pub(crate) type Room = OwnedSemaphorePermit;
type Sender = mpsc::UnboundedSender<(usize, Message, Room)>;

/// How often the driver has asked a reader to look at its stream again, now.
#[derive(Default)]
pub(crate) struct Looks {
    count: AtomicU64,
    pub asked: Notify,
}

impl Looks {
    pub fn ask(&self) -> u64 {
        let count = self.count.fetch_add(1, Ordering::SeqCst) + 1;
        self.asked.notify_one();
        count
    }

    pub fn count(&self) -> u64 {
        self.count.load(Ordering::SeqCst)
    }
}

/// One reader's end. Each has room of its own, so that a lane which is ahead cannot starve another.
pub(crate) struct Outlet {
    index: usize,
    channel: Sender,
    room: Arc<Semaphore>,
    pub looks: Arc<Looks>,
}

impl Outlet {
    /// Waits for room for one message. A reader does so before each read, so that it never holds a page that has none.
    pub async fn room(&self) -> Option<Room> {
        self.room.clone().acquire_owned().await.ok()
    }

    /// How many more messages would find room.
    pub fn spare(&self) -> usize {
        self.room.available_permits()
    }

    pub fn send(&self, message: Message, room: Room) {
        drop(self.channel.send((self.index, message, room)));
    }
}

pub(crate) struct Inbox {
    pub messages: VecDeque<(Message, Room)>,
    pub looks: Arc<Looks>,
}

/// The driver's end, with an inbox for each reader.
pub(crate) struct Inboxes {
    channel: mpsc::UnboundedReceiver<(usize, Message, Room)>,
    pub each: Vec<Inbox>,
}

impl Inboxes {
    pub fn new() -> (Self, Sender) {
        let (sender, channel) = mpsc::unbounded_channel();
        (
            Self {
                channel,
                each: Vec::new(),
            },
            sender,
        )
    }

    pub fn add(&mut self, channel: &Sender, room: usize) -> Outlet {
        let looks = Arc::<Looks>::default();
        self.each.push(Inbox {
            messages: VecDeque::new(),
            looks: looks.clone(),
        });
        Outlet {
            index: self.each.len() - 1,
            channel: channel.clone(),
            room: Arc::new(Semaphore::new(room)),
            looks,
        }
    }

    /// Waits for a message, and sorts all that have come into their inboxes. Cancel-safe.
    pub async fn receive(&mut self) {
        let Some(first) = self.channel.recv().await else {
            return std::future::pending().await;
        };
        for (index, message, room) in [first]
            .into_iter()
            .chain(std::iter::from_fn(|| self.channel.try_recv().ok()))
        {
            self.each[index].messages.push_back((message, room));
        }
    }
}

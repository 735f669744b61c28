//! Where a page is decoded and its stages run.
//!
//! A driver that keeps up decodes each page itself, while that is hot in its cache. When it falls
//! behind, pages are decoded on other cores instead. All the lanes of a subscription share as many
//! places for that as the machine has cores, and the channel keeps each lane's pages in order.

use std::sync::Arc;

use flowx::Page;
use flowx_engine::intake::{Decoded, PageDecoder};
use flowx_engine::rules::Rules;

use crate::Error;
use crate::pipeline::worker::Worker;
use crate::tasks::Task;

pub(crate) enum Decoding {
    NotBegun {
        decoder: Arc<PageDecoder>,
        page: Page,
        rules: Rules,
    },
    /// A page that waits for a place is not decoded once its term has ended.
    Elsewhere(Task<Decoded>),
}

impl Decoding {
    pub fn elsewhere(worker: &Worker, decoder: Arc<PageDecoder>, page: Page, rules: Rules) -> Self {
        let places = worker.decoding.clone();
        Self::Elsewhere(worker.flow.threads.spawn(async move {
            let _place = places.acquire().await;
            decoder.decode(page, rules)
        }))
    }

    pub async fn finish(self) -> Result<Decoded, Error> {
        match self {
            Self::NotBegun {
                decoder,
                page,
                rules,
            } => Ok(decoder.decode(page, rules)),
            Self::Elsewhere(task) => task.await,
        }
    }
}

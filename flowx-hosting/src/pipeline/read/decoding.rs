//! Where a page is decoded and its stages run.
//!
//! A driver that keeps up decodes each page itself, while that is hot in its cache. When it falls
//! behind, pages are decoded on other cores instead. All the lanes of a subscription share as many
//! places for that as the machine has cores, and the channel keeps each lane's pages in order.

use std::sync::Arc;

use flowx::Page;
use flowx_engine::intake::{Decoded, PageDecoder};
use flowx_engine::rules::Rules;
use tokio::task::JoinHandle;

use crate::Error;
use crate::fault::crashed;
use crate::pipeline::worker::Worker;

pub(crate) enum Decoding {
    NotBegun {
        decoder: Arc<PageDecoder>,
        page: Page,
        rules: Rules,
    },
    Elsewhere(Task),
}

/// A page that waits for a place is not decoded once its term has ended.
pub(crate) struct Task(JoinHandle<Decoded>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Decoding {
    pub fn elsewhere(worker: &Worker, decoder: Arc<PageDecoder>, page: Page, rules: Rules) -> Self {
        let places = worker.decoding.clone();
        Self::Elsewhere(Task(worker.flow.threads.spawn(async move {
            let _place = places.acquire().await;
            decoder.decode(page, rules)
        })))
    }

    pub async fn finish(self) -> Result<Decoded, Error> {
        match self {
            Self::NotBegun {
                decoder,
                page,
                rules,
            } => Ok(decoder.decode(page, rules)),
            Self::Elsewhere(mut task) => (&mut task.0).await.map_err(crashed),
        }
    }
}

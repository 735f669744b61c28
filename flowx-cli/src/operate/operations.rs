//! `flowx operations`.

use flowx_hosting::admin::Operation;

use super::connect;
use super::listing::{self, Listing, to_the_second};
use crate::error::Error;
use crate::terminal::{Align, Out};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listing: listing::Options,
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let columns = ["at", "action", "subject", "detail"].map(|name| (name, Align::Left));
    let mut listing = Listing::new(&args.listing, &columns, out);
    for operation in servers.call(admin.operations(listing.wanted()))? {
        listing.row(
            &operation,
            |Operation {
                 at,
                 action,
                 subject,
                 detail,
                 ..
             }| {
                vec![
                    to_the_second(*at),
                    action.clone(),
                    subject.clone(),
                    detail.clone(),
                ]
            },
        )?;
    }
    listing.finish("No change is recorded.")
}

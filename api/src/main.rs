//! Prints the public items in a file of rustdoc's JSON, one to a line.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args()
        .nth(1)
        .ok_or("give the path of a crate's rustdoc JSON")?;
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()?;
    // Users can rely on whether a type may cross threads. The other automatic traits would only add noise.
    let noise = [
        "::Freeze for",
        "::Unpin for",
        "::UnsafeUnpin for",
        "UnwindSafe for",
        "::StructuralPartialEq for",
    ];
    let items = api.items().map(ToString::to_string);
    items
        .filter(|item| !noise.iter().any(|noise| item.contains(noise)))
        .for_each(|item| println!("{item}"));
    Ok(())
}

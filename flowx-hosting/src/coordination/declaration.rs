//! What a subscription means, and the refusal of a deploy that changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowx::__private::Registration;
use sha2::{Digest, Sha256};

use crate::journal::Declaration;
use crate::status::argument;
use crate::{Code, Error};

const STATIC: &str = "static ";
const REMOVED: &str = "removed";

#[derive(Clone, Default)]
pub(crate) struct Statics {
    pub inputs: BTreeMap<String, Arc<[u8]>>,
    /// The digest to which an operator lets each input change.
    pub accepted: BTreeMap<String, String>,
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn declare(registration: &Registration, statics: &Statics) -> Declaration {
    let digests = registration
        .trigger
        .statics
        .iter()
        .filter_map(|name| Some((format!("{STATIC}{name}"), digest(statics.inputs.get(*name)?))));
    registration.meaning().into_iter().chain(digests).collect()
}

/// Refuses every difference but the changes of static inputs that are accepted.
pub(super) fn check(
    name: &str,
    stored: &Declaration,
    deployed: &Declaration,
    statics: &Statics,
) -> Result<(), Error> {
    let fields: BTreeSet<&String> = stored.keys().chain(deployed.keys()).collect();
    let (mut meaning, mut inputs) = (Vec::new(), Vec::new());
    for field in fields.into_iter().filter(|field| stored.get(*field) != deployed.get(*field)) {
        let (was, is) = (stored.get(field), deployed.get(field));
        let Some(name) = field.strip_prefix(STATIC) else {
            let spelt = |value: Option<&String>| value.map_or("not set".into(), |value| format!("{value:?}"));
            meaning.push(format!("`{field}` was {}, and is now {}", spelt(was), spelt(is)));
            continue;
        };
        let now = is.map_or(REMOVED, String::as_str);
        if statics.accepted.get(name).is_none_or(|accepted| accepted != now) {
            let change = match (was, is) {
                (None, _) => "is new",
                (_, None) => "is no longer listed",
                _ => "has changed",
            };
            inputs.push(format!("the static input `{name}` {change}; to go on so, add `.accept_static_change({name:?}, {now:?})` to the host"));
        }
    }
    if !meaning.is_empty() {
        let way_on = format!(
            "restore the declaration, or begin afresh from the trigger's `start`: give it a new `name`, or run `flowx reset {}` and restart; either runs again the windows that the stream still holds, so their effects repeat",
            argument(name)
        );
        let way_on = if meaning.iter().any(|change| change.contains("partitions`")) {
            "restore the count, and add a second trigger on a new stream with the new count; move the producers to that, then remove the old trigger"
        } else {
            &way_on
        };
        return Err(Error::new(Code::DeclarationChanged, format!("{}; {way_on}", meaning.join("; "))));
    }
    if inputs.is_empty() { Ok(()) } else { Err(Error::new(Code::StaticInputChanged, inputs.join("; "))) }
}

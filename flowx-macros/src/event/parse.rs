//! Reads and checks an event's attributes.

use flowx_spec::{Form, MAX_PARTITIONS, TimePattern, TimeUnit, Value, Zone, check_connection};
use proc_macro2::TokenStream;
use syn::{Attribute, Data, DeriveInput, Expr, Field, Ident, Meta, Type};

use super::serde_name;
use crate::args::{Args, Grammar};
use crate::diagnostic::{Code, Errors, mistake};
use crate::flow::trigger_value;

const EVENT: Grammar = Grammar {
    attribute: "event",
    example: "#[event(\"order.placed\", version = \"1.0.0\")]",
    needs_arguments: true,
    keys: &["version", "connection", "key", "partitions"],
    elsewhere: &[],
};
const EVENT_TIME: Grammar = Grammar {
    attribute: "event_time",
    example: "#[event_time(unit = \"ms\")]",
    needs_arguments: false,
    keys: &["unit", "zone", "format"],
    elsewhere: &[],
};

#[derive(Default)]
pub struct Event<'a> {
    /// Its name and version, if flows may emit it.
    pub published: Option<(String, String)>,
    pub connection: Option<String>,
    pub partitioning: Option<Partitioning>,
    pub time: Option<Marked<'a>>,
    pub end: Option<Marked<'a>>,
    pub id: Option<Marked<'a>>,
    pub unit: Option<&'static str>,
    pub zone: Option<String>,
    pub format: Option<TimePattern>,
}

/// The fields that make an emitted event's key, and how many streams that divides it among.
pub struct Partitioning {
    pub key: Vec<Expr>,
    pub count: u16,
}

fn partitioning(args: &mut Args<'_>) -> Option<Partitioning> {
    args.value("key").or(args.value("partitions"))?;
    args.require("key", "field");
    args.require("partitions", "4");
    let key = args.value("key")?;
    let count = trigger_value::read(Form::Number, &args.value("partitions")?);
    if !matches!(trigger_value::read(Form::Fields, &key), Value::List(fields) if !fields.is_empty())
    {
        let message =
            "`key` names fields of the event, without quotes: `key = city` or `key = (city, shop)`";
        args.blame(Code::BadValue, "key", message);
        return None;
    }
    match count {
        Value::Number(count) if (1..=MAX_PARTITIONS.into()).contains(&count) => {
            Some(Partitioning {
                key: trigger_value::fields(&key),
                count: count as u16,
            })
        }
        _ => {
            let message = format!(
                "`partitions` is how many streams there are; write a number from 1 to {MAX_PARTITIONS}"
            );
            args.blame(Code::BadValue, "partitions", message);
            None
        }
    }
}

pub struct Marked<'a> {
    pub field: &'a Ident,
    pub ty: &'a Type,
    pub serde_name: String,
    attribute: &'a Attribute,
}

fn arguments(attribute: &Attribute) -> TokenStream {
    if let Meta::List(list) = &attribute.meta {
        list.tokens.clone()
    } else {
        TokenStream::new()
    }
}

pub fn event<'a>(input: &'a DeriveInput, errors: &mut Errors) -> Event<'a> {
    let mut event = Event::default();
    if let Some(attribute) = input
        .attrs
        .iter()
        .find(|attribute| attribute.path().is_ident("event"))
    {
        let mut args = Args::parse(&EVENT, attribute.path(), arguments(attribute), errors);
        event.published = Some(args.identity());
        event.partitioning = partitioning(&mut args);
        event.connection = args.parsed("connection", Code::BadId, |name| {
            check_connection(name).map(|()| name.to_owned())
        });
    }
    let fields: Vec<&Field> = match &input.data {
        Data::Struct(data) => data.fields.iter().collect(),
        _ => Vec::new(),
    };
    let mut marked = |name: &str| {
        let mut found = fields.iter().flat_map(|field| {
            let attributes = field
                .attrs
                .iter()
                .filter(|attribute| attribute.path().is_ident(name));
            attributes.filter_map(|attribute| {
                let name = field.ident.as_ref()?;
                Some(Marked {
                    field: name,
                    ty: &field.ty,
                    serde_name: serde_name::of(name, &field.attrs, &input.attrs),
                    attribute,
                })
            })
        });
        let first = found.next()?;
        for second in found {
            let message = format!(
                "`#[{name}]` is already on `{}`; an event has one, so remove this",
                first.field
            );
            errors.push(mistake(Code::EventTimeCount, second.attribute, message));
        }
        Some(first)
    };
    event.time = marked("event_time");
    event.end = marked("event_end");
    event.id = marked("event_id");

    match &event.time {
        Some(time) => {
            let mut args = Args::parse(
                &EVENT_TIME,
                time.attribute.path(),
                arguments(time.attribute),
                errors,
            );
            args.no_first();
            event.unit = args.parsed("unit", Code::BadValue, |unit| {
                TimeUnit::parse(unit).map(TimeUnit::name)
            });
            event.zone = args.parsed("zone", Code::BadValue, |zone| {
                Zone::parse(zone).map(|zone| zone.name().to_owned())
            });
            event.format = args.parsed("format", Code::BadValue, TimePattern::parse);
        }
        None if event.published.is_none() => {
            let message = format!(
                "`{}` has no event time; mark one named `EventTime` field of a struct with `#[event_time]`",
                input.ident
            );
            errors.push(mistake(Code::EventTimeCount, &input.ident, message));
        }
        None => {}
    }
    event
}

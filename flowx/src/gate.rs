//! Keeps a missing derive to one error, however many declarations use the type.
//!
//! Generated code checks each type once, where it enters a flow, and everywhere else calls through
//! [`Gate`]. An inherent function wins over one of [`Shut`], but only where its bounds hold, so a
//! type that has been refused once takes the path that asks nothing of it.

use std::marker::PhantomData;
use std::sync::Arc;

use flowx_spec::TriggerSpec;
use schemars::JsonSchema;

use crate::{Data, Decoder, Event, Stage};
use flowx_engine::data::{DataType, SchemaFn, schema_of};
use flowx_engine::intake::Intake;
use flowx_engine::stream::KeyFrom;
use flowx_engine::trigger::Trigger;
use flowx_engine::windowing::registration::{Registration, Windowed};

/// Validates a spec that the macro has validated already, with the same code.
pub fn validated(spec: TriggerSpec) -> Trigger {
    spec.validate()
        .unwrap_or_else(|_| unreachable!("the macro accepted this trigger"))
}

pub struct Gate<T>(PhantomData<T>);

impl<T: JsonSchema> Gate<T> {
    pub fn schema() -> SchemaFn {
        schema_of::<T>
    }
}

impl<T: Data> Gate<T> {
    pub fn data_type() -> DataType {
        T::data_type()
    }
}

impl<I: Windowed + Data> Gate<I> {
    pub fn decoded_by<T: Event, D: Decoder<T>>() -> Intake<T> {
        Intake::decoded_by::<D>()
    }

    pub fn through<S: Stage, D: Decoder<S::Input>>() -> Intake<S::Output> {
        Intake::<S::Input>::decoded_by::<D>().then::<S>()
    }

    #[inline]
    pub fn fill_key<K: KeyFrom<Fields>, Fields>(slot: &mut Option<K>, fields: Fields) {
        K::fill(slot, fields);
    }

    pub fn register(trigger: Trigger, inlets: I::Inlets) -> Arc<Registration> {
        Arc::new(Registration::new::<I>(trigger, inlets))
    }
}

/// No program that builds calls these. A type that reaches one without having been refused fails `cargo build`.
pub trait Shut {
    fn schema() -> SchemaFn {
        unstorable::<Self, _>()
    }

    fn data_type() -> DataType {
        unstorable::<Self, _>()
    }

    fn decoded_by<T, D>() -> Intake<T> {
        unstorable::<Self, _>()
    }

    fn through<S: Stage, D>() -> Intake<S::Output> {
        unstorable::<Self, _>()
    }

    fn fill_key<K, Fields>(_: &mut Option<K>, _: Fields) {
        unstorable::<Self, _>()
    }

    fn register<Inlets>(_: Trigger, _: Inlets) -> Arc<Registration> {
        unstorable::<Self, _>()
    }
}

impl<T> Shut for Gate<T> {}

/// The assertion has to depend on `Guilty`, or an optimised build evaluates it for every program.
fn unstorable<Guilty: ?Sized, R>() -> R {
    const {
        assert!(
            size_of::<&Guilty>() == 0,
            "FLOWX1016: this type lacks a derive; add `#[derive(Serialize, Deserialize, JsonSchema)]` to it"
        );
    }
    unreachable!("no reference has a size of zero")
}

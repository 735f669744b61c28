//! A flow with its trigger changed at run time, so that one declaration serves many shapes and deploys.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use flowx::{FlowDefinition, StreamFlow};
use flowx_engine::flow::plan::Plan;
use flowx_engine::trigger::Trigger;
use flowx_engine::windowing::registration::Registration;
use flowx_spec::{Shape, ShapeOptions};

type Change = Box<dyn Fn(&mut Trigger)>;

thread_local! {
    static CHANGE: RefCell<Change> = RefCell::new(Box::new(|_| {}));
}

#[derive(Clone, Copy)]
pub struct Varied<F>(PhantomData<F>);

/// The change holds for every `Varied` flow on this thread, until the next call.
pub fn vary<F>(_flow: F, change: impl Fn(&mut Trigger) + 'static) -> Varied<F> {
    CHANGE.set(Box::new(change));
    Varied(PhantomData)
}

impl<F: StreamFlow> StreamFlow for Varied<F> {}

impl<F: FlowDefinition> FlowDefinition for Varied<F> {
    type Input = F::Input;
    type Output = F::Output;
    const ID: &'static str = F::ID;

    fn plan() -> Plan {
        F::plan()
    }

    fn registrations() -> Vec<Arc<Registration>> {
        let mut registrations = F::registrations();
        for registration in &mut registrations {
            CHANGE.with_borrow(|change| change(&mut Arc::get_mut(registration).unwrap().trigger));
        }
        registrations
    }
}

/// A window with no other option, such as `tumbling:10s`.
pub fn shape(window: &str) -> Shape {
    Shape::parse(ShapeOptions {
        window,
        ..ShapeOptions::default()
    })
    .unwrap()
}

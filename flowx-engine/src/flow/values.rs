//! The values that a flow has produced so far: a list of types when compiling, of slots when running.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;

use crate::data::Value;

pub struct Nil;

/// The newest value, and those before it.
pub struct Cons<Newest, Earlier>(PhantomData<fn() -> (Newest, Earlier)>);

pub struct Here;
pub struct There<Index>(PhantomData<Index>);

pub trait List: 'static {
    const LEN: usize;

    /// Whether it has anything but the flow's input, and the `()` of steps that return nothing.
    fn has_outputs() -> bool {
        false
    }
}

impl List for Nil {
    const LEN: usize = 0;
}

impl<T: 'static, L: List> List for Cons<T, L> {
    const LEN: usize = L::LEN + 1;

    fn has_outputs() -> bool {
        L::LEN > 0 && (TypeId::of::<T>() != TypeId::of::<()>() || L::has_outputs())
    }
}

#[diagnostic::on_unimplemented(
    message = "FLOWX1030: no earlier step produces `{T}`",
    label = "this needs a `{T}`",
    note = "add a step that returns it before this one, or build it with `.step_with(|ctx| …)`"
)]
pub trait Has<T, Index> {
    const SLOT: usize;
}

#[diagnostic::do_not_recommend]
impl<T, L: List> Has<T, Here> for Cons<T, L> {
    const SLOT: usize = L::LEN;
}

#[diagnostic::do_not_recommend]
impl<T, Other, L: Has<T, Index>, Index> Has<T, There<Index>> for Cons<Other, L> {
    const SLOT: usize = L::SLOT;
}

/// What a mapping closure sees: the flow's input and the outputs of earlier steps, by type.
pub struct Values<'a, L> {
    slots: &'a [Value],
    types: PhantomData<L>,
}

impl<'a, L> Values<'a, L> {
    pub(super) fn new(slots: &'a [Value]) -> Self {
        Self {
            slots,
            types: PhantomData,
        }
    }
}

/// Reads from [`Values`]. `Index` is inferred.
pub trait Get<'a, L, Index> {
    /// The value of type `T`. Asking for a type that nothing has produced does not compile.
    fn get<T: 'static>(&self) -> &'a T
    where
        L: Has<T, Index>;
}

impl<'a, L, Index> Get<'a, L, Index> for Values<'a, L> {
    fn get<T: 'static>(&self) -> &'a T
    where
        L: Has<T, Index>,
    {
        let found = self
            .slots
            .get(L::SLOT)
            .and_then(|value| value.downcast_ref());
        found.unwrap_or_else(|| {
            unreachable!("the type list puts a `{}` in this slot", type_name::<T>())
        })
    }
}

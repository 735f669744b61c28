//! What a value costs in memory, and ways to move long lists without holding them twice.
//!
//! The engine cannot ask a key, a record or an accumulator how much it has allocated. It walks the
//! value's `Serialize` instead, and takes each string and collection for one allocation.

use std::collections::VecDeque;
use std::fmt::Display;

use serde::ser::{self, Serialize};

use crate::fold::sketch::{SKETCH, SKETCH_BYTES};

/// What a general-purpose allocator takes for a request: a header, and a multiple of 16 bytes.
#[inline]
pub(super) const fn allocation(bytes: usize) -> usize {
    match bytes {
        0 => 0,
        1..24 => 32,
        _ => (bytes + 8).next_multiple_of(16),
    }
}

/// Takes the first of a queue, and gives back the queue's memory as it empties.
///
/// A million closed windows pass through several queues. Without this, all would be at their full size at once.
pub fn pop_shrinking<T>(queue: &mut VecDeque<T>) -> Option<T> {
    const WORTH_SHRINKING: usize = 4096;
    if queue.capacity() > WORTH_SHRINKING && queue.len() < queue.capacity() / 8 * 7 {
        queue.shrink_to_fit();
    }
    queue.pop_front()
}

/// The items of a list, which shrinks as they are taken.
pub(super) fn drain_shrinking<T>(items: Vec<T>) -> impl Iterator<Item = T> {
    let mut queue = VecDeque::from(items);
    std::iter::from_fn(move || pop_shrinking(&mut queue))
}

/// An estimate of the bytes that a value takes, beyond its own `size_of`.
#[derive(Default)]
pub(crate) struct Footprint {
    pub heap: usize,
    /// Its size in the journal, which is in memory too while it is written or read.
    pub stored: usize,
}

impl Footprint {
    /// A value that does not serialise is measured as far as it goes. Storing it reports the error.
    pub fn of(value: &impl Serialize) -> Self {
        let mut footprint = Self::default();
        _ = value.serialize(&mut footprint);
        footprint
    }

    fn scalar(&mut self, bytes: usize) -> Inline {
        self.stored += bytes + 1;
        Ok(bytes)
    }

    fn text(&mut self, bytes: usize) -> Inline {
        self.heap += allocation(bytes);
        self.stored += bytes + 2;
        Ok(size_of::<String>())
    }

    fn compound(&mut self, layout: Layout) -> Result<Compound<'_>, Unmeasurable> {
        self.stored += 1;
        Ok(Compound {
            footprint: self,
            layout,
            items: 0,
            inline: 0,
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the value does not serialise")]
pub(crate) struct Unmeasurable;

impl ser::Error for Unmeasurable {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

/// The bytes that a value takes in whatever holds it.
type Inline = Result<usize, Unmeasurable>;

enum Layout {
    /// A struct or a tuple, whose fields lie in it.
    Fields,
    /// A collection that allocates room for at least this many items.
    Collection(usize),
}

pub(crate) struct Compound<'a> {
    footprint: &'a mut Footprint,
    layout: Layout,
    items: usize,
    inline: usize,
}

impl Compound<'_> {
    fn add<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<(), Unmeasurable> {
        self.footprint.stored += name.len();
        self.inline += value.serialize(&mut *self.footprint)?;
        self.items += 1;
        Ok(())
    }

    fn finish(self) -> Inline {
        let Layout::Collection(fewest) = self.layout else {
            return Ok(self.inline);
        };
        if let Some(each) = self.inline.checked_div(self.items) {
            // Lists and hash tables both grow by doubling.
            let slots = (self.items + self.items / 7)
                .next_power_of_two()
                .max(fewest);
            self.footprint.heap += allocation(slots * each);
        }
        Ok(size_of::<Vec<u8>>())
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method(self, _: $type) -> Inline {
            self.scalar(size_of::<$type>())
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Footprint {
    type Ok = usize;
    type Error = Unmeasurable;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    scalars! {
        serialize_bool(bool), serialize_char(char), serialize_f32(f32), serialize_f64(f64),
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64), serialize_i128(i128),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64), serialize_u128(u128)
    }

    fn serialize_str(self, text: &str) -> Inline {
        self.text(text.len())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Inline {
        self.text(bytes.len())
    }

    fn serialize_none(self) -> Inline {
        self.scalar(size_of::<usize>())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Inline {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Inline {
        self.scalar(0)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Inline {
        self.scalar(0)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Inline {
        self.stored += variant.len();
        self.scalar(1)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Inline {
        if name == SKETCH {
            self.heap += SKETCH_BYTES;
        }
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Inline {
        self.stored += variant.len();
        Ok(size_of::<usize>() + value.serialize(self)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>, Unmeasurable> {
        self.compound(Layout::Collection(4))
    }

    /// The smallest node of a `BTreeMap` has room for eleven entries.
    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>, Unmeasurable> {
        self.compound(Layout::Collection(11))
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>, Unmeasurable> {
        self.compound(Layout::Fields)
    }

    fn serialize_tuple_struct(
        self,
        _: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Unmeasurable> {
        self.compound(Layout::Fields)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Compound<'a>, Unmeasurable> {
        self.compound(Layout::Fields)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Unmeasurable> {
        self.compound(Layout::Fields)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Unmeasurable> {
        self.compound(Layout::Fields)
    }

    /// Ids and addresses then show their own bytes, and not a text that they do not hold.
    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?)),*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = usize;
            type Error = Unmeasurable;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<(), Unmeasurable> {
                self.add([$($name,)? ""][0], value)
            }

            fn end(self) -> Inline {
                self.finish()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element(), SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(), SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name), SerializeStructVariant::serialize_field(name)
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = usize;
    type Error = Unmeasurable;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Unmeasurable> {
        self.inline += key.serialize(&mut *self.footprint)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Unmeasurable> {
        self.add("", value)
    }

    fn end(self) -> Inline {
        self.finish()
    }
}

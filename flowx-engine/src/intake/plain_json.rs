//! A fast path for the JSON that producers usually write. At anything else, an escape or a mistake
//! alike, it gives up and serde_json decides; so it only has to be right when it succeeds.
//!
//! It gains by being small enough to inline into a struct's own code, and by building no errors. The
//! `decode` benchmark sets it against serde_json, and a property test compares their results.

use std::cell::Cell;
use std::fmt;
use std::sync::LazyLock;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

const MAX_DEPTH: u8 = 16;
/// Each is exact as an `f64`, so dividing a mantissa of up to 15 digits by one rounds correctly.
const POWERS_OF_TEN: [f64; 16] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
];

/// Whether some crate has switched on serde_json's `arbitrary_precision`, which alone reads this number.
static KEEPS_DIGITS: LazyLock<bool> =
    LazyLock::new(|| serde_json::from_str::<serde_json::Number>("1e999").is_ok());

thread_local! {
    /// Whether an error has been made since the record began. A `deserialize_with` may swallow one and go
    /// on, from a place or for a reason that serde_json would not have had.
    static HAS_GIVEN_UP: Cell<bool> = const { Cell::new(false) };
}

/// Only [`give_up`] makes one.
#[derive(Debug, thiserror::Error)]
#[error("not plain JSON")]
struct GiveUp(());

#[cold]
fn give_up() -> GiveUp {
    HAS_GIVEN_UP.set(true);
    GiveUp(())
}

impl de::Error for GiveUp {
    fn custom<T: fmt::Display>(_: T) -> Self {
        give_up()
    }
}

/// What `serde_json::from_str` would return, or `None`.
#[inline]
pub fn from_plain_json<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    read_plain_json(text, std::marker::PhantomData)
}

#[inline]
pub(super) fn read_plain_json<'a, S: DeserializeSeed<'a>>(
    text: &'a str,
    seed: S,
) -> Option<S::Value> {
    HAS_GIVEN_UP.set(false);
    let mut plain = Plain {
        text,
        at: 0,
        depth: 0,
    };
    let value = seed.deserialize(&mut plain).ok()?;
    (plain.peek() == 0 && plain.at == text.len() && !HAS_GIVEN_UP.get()).then_some(value)
}

/// The type that a number is read for.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Any,
    F32,
    /// An integer or an `f64`.
    Other,
}

struct Plain<'a> {
    text: &'a str,
    at: usize,
    depth: u8,
}

impl<'a> Plain<'a> {
    /// The byte here, or 0 at the end.
    #[inline(always)]
    fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        loop {
            match self.byte() {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return byte,
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.byte() == byte || self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), GiveUp> {
        if self.eat(byte) {
            Ok(())
        } else {
            Err(give_up())
        }
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    #[inline]
    fn word(&mut self, word: &str) -> bool {
        self.peek();
        let found = self.rest().starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    /// A string without escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<&'a str, GiveUp> {
        const ONES: u64 = u64::MAX / 255;
        self.expect(b'"')?;
        let start = self.at;
        loop {
            let Some(chunk) = self.rest().first_chunk() else {
                while !matches!(self.byte(), b'"' | b'\\' | ..b' ') {
                    self.at += 1;
                }
                break;
            };
            // Eight bytes at a time: the lowest bit set marks the first quote, backslash or control character.
            let below =
                |bytes: u64, limit: u64| bytes.wrapping_sub(ONES * limit) & !bytes & (ONES << 7);
            let bytes = u64::from_le_bytes(*chunk);
            let special = below(bytes, 0x20)
                | below(bytes ^ (ONES * 0x22), 1)
                | below(bytes ^ (ONES * 0x5c), 1);
            self.at += special.trailing_zeros() as usize / 8;
            if special != 0 {
                break;
            }
        }
        let string = self
            .text
            .get(start..self.at)
            .filter(|_| self.byte() == b'"')
            .ok_or_else(give_up);
        self.at += 1;
        string
    }

    /// Appends digits to `number`, and returns how many there were; at least one.
    #[inline(always)]
    fn digits(&mut self, number: &mut u64) -> Result<usize, GiveUp> {
        let start = self.at;
        while let digit @ b'0'..=b'9' = self.byte() {
            *number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
            self.at += 1;
        }
        if self.at > start {
            Ok(self.at - start)
        } else {
            Err(give_up())
        }
    }

    #[inline(always)]
    fn number<V: Visitor<'a>>(&mut self, visitor: V, wanted: Wanted) -> Result<V::Value, GiveUp> {
        let is_negative = self.eat(b'-');
        let start = self.at;
        let first = self.byte();
        let mut mantissa = 0;
        let whole = self.digits(&mut mantissa)?;
        let decimals = if self.byte() == b'.' && self.eat(b'.') {
            self.digits(&mut mantissa)?
        } else {
            0
        };
        if (first == b'0' && whole > 1) || matches!(self.byte(), b'e' | b'E') || whole > 19 {
            return Err(give_up());
        }
        let magnitude = match (decimals, is_negative) {
            (0, false) => return visitor.visit_u64(mantissa),
            (0, true) => {
                return visitor.visit_i64(
                    i64::try_from(mantissa)
                        .ok()
                        .filter(|number| *number > 0)
                        .map(|number| -number)
                        .ok_or_else(give_up)?,
                );
            }
            // serde_json then gives the digits themselves, in a form of its own.
            _ if wanted == Wanted::Any && *KEEPS_DIGITS => return Err(give_up()),
            _ if wanted == Wanted::F32 => self.text[start..self.at]
                .parse::<f32>()
                .map_err(|_| give_up())?
                .into(),
            _ if whole + decimals < POWERS_OF_TEN.len() => {
                mantissa as i64 as f64 / POWERS_OF_TEN[decimals]
            }
            _ => self.text[start..self.at].parse().map_err(|_| give_up())?,
        };
        visitor.visit_f64(if is_negative { -magnitude } else { magnitude })
    }

    #[inline(always)]
    fn within<T>(
        &mut self,
        [open, close]: [u8; 2],
        visit: impl FnOnce(Members<'_, 'a>) -> Result<T, GiveUp>,
    ) -> Result<T, GiveUp> {
        self.expect(open)?;
        self.depth = Some(self.depth + 1)
            .filter(|depth| *depth < MAX_DEPTH)
            .ok_or_else(give_up)?;
        let value = visit(Members {
            plain: self,
            close,
            is_first: true,
        })?;
        self.depth -= 1;
        self.expect(close).map(|()| value)
    }
}

/// The members of an object, or the items of an array.
struct Members<'p, 'a> {
    plain: &'p mut Plain<'a>,
    close: u8,
    is_first: bool,
}

impl Members<'_, '_> {
    #[inline(always)]
    fn has_next(&mut self) -> Result<bool, GiveUp> {
        if self.plain.peek() == self.close {
            return Ok(false);
        }
        Ok(std::mem::take(&mut self.is_first) || self.plain.expect(b',').map(|()| true)?)
    }
}

impl<'a> MapAccess<'a> for Members<'_, 'a> {
    type Error = GiveUp;

    #[inline(always)]
    fn next_key_seed<K: DeserializeSeed<'a>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, GiveUp> {
        if !self.has_next()? {
            return Ok(None);
        }
        let key = self.plain.string()?;
        seed.deserialize(BorrowedStrDeserializer::new(key))
            .map(Some)
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, GiveUp> {
        self.plain.expect(b':')?;
        seed.deserialize(&mut *self.plain)
    }
}

impl<'a> SeqAccess<'a> for Members<'_, 'a> {
    type Error = GiveUp;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'a>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, GiveUp> {
        if self.has_next()? {
            seed.deserialize(&mut *self.plain).map(Some)
        } else {
            Ok(None)
        }
    }
}

macro_rules! methods {
    (|$plain:ident, $visitor:ident| $($($method:ident$(($($unused:ty),*))?)|+ => $body:expr,)*) => {$($(
        #[inline(always)]
        fn $method<V: Visitor<'a>>(self, $($(_: $unused,)*)? $visitor: V) -> Result<V::Value, GiveUp> {
            let $plain = self;
            $body
        }
    )+)*};
}

impl<'a> Deserializer<'a> for &mut Plain<'a> {
    type Error = GiveUp;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GiveUp> {
        match self.peek() {
            b'"' => self.deserialize_str(visitor),
            b'{' => self.within(*b"{}", |members| visitor.visit_map(members)),
            b'[' => self.within(*b"[]", |items| visitor.visit_seq(items)),
            b't' | b'f' => self.deserialize_bool(visitor),
            b'n' => self.deserialize_unit(visitor),
            _ => self.number(visitor, Wanted::Any),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, GiveUp> {
        // serde_json's own types, such as `RawValue`, signal by such names.
        if name.starts_with('$') {
            Err(give_up())
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    methods! {
        |plain, visitor|
        deserialize_i8 | deserialize_i16 | deserialize_i32 | deserialize_i64 | deserialize_u8 | deserialize_u16 | deserialize_u32
            | deserialize_u64 | deserialize_f64 => plain.number(visitor, Wanted::Other),
        deserialize_f32 => plain.number(visitor, Wanted::F32),
        deserialize_str | deserialize_string | deserialize_char | deserialize_identifier => visitor.visit_borrowed_str(plain.string()?),
        deserialize_bool => if plain.word("true") { visitor.visit_bool(true) } else if plain.word("false") { visitor.visit_bool(false) } else { Err(give_up()) },
        deserialize_unit | deserialize_unit_struct(&'static str) => if plain.word("null") { visitor.visit_unit() } else { Err(give_up()) },
        deserialize_option => if plain.word("null") { visitor.visit_none() } else { visitor.visit_some(plain) },
        deserialize_seq | deserialize_tuple(usize) | deserialize_tuple_struct(&'static str, usize) => plain.within(*b"[]", |items| visitor.visit_seq(items)),
        deserialize_map | deserialize_struct(&'static str, &'static [&'static str]) => plain.within(*b"{}", |members| visitor.visit_map(members)),
        deserialize_enum(&'static str, &'static [&'static str]) => visitor.visit_enum(BorrowedStrDeserializer::new(plain.string()?)),
        deserialize_ignored_any => plain.deserialize_any(de::IgnoredAny).and_then(|_| visitor.visit_unit()),
        deserialize_bytes | deserialize_byte_buf => plain.string().and_then(|string| visitor.visit_borrowed_bytes(string.as_bytes())),
    }
}

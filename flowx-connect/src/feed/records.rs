//! Records in the form in which a spool stores them.
//!
//! Each is two lengths of four bytes, little-endian, and then its payload and its fault. This is a stored format.

/// The most bytes in one record. A longer one reaches the side output, cut short.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
const KEPT_OF_OVERSIZED: usize = 64 << 10;

/// Some records, in order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Records {
    bytes: Vec<u8>,
    count: usize,
}

/// One of some [`Records`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its JSON, or whatever the trigger's decoder reads.
    pub payload: &'a [u8],
    /// Why it goes to the side output as `malformed`, if its feed could not read it.
    pub fault: Option<&'a str>,
}

impl Records {
    /// Adds a record.
    pub fn push(&mut self, payload: &[u8]) {
        self.push_unreadable(payload, "");
    }

    /// Adds something that is no record. The side output gets its bytes. `cause` also reaches the log, so it must not quote them.
    pub fn push_unreadable(&mut self, bytes: &[u8], cause: &str) {
        if bytes.len() > MAX_RECORD_BYTES {
            let cause = "it is over 64 MiB, the limit for a feed, and this is its beginning";
            return self.push_unreadable(&bytes[..KEPT_OF_OVERSIZED], cause);
        }
        let cause = &cause[..cause.floor_char_boundary(1024)];
        self.bytes.extend((bytes.len() as u32).to_le_bytes());
        self.bytes.extend((cause.len() as u32).to_le_bytes());
        self.bytes.extend(bytes);
        self.bytes.extend(cause.as_bytes());
        self.count += 1;
    }

    /// Adds all of `others`.
    pub fn append(&mut self, others: &Self) {
        self.bytes.extend(&others.bytes);
        self.count += others.count;
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The stored form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Reads the stored form. Whatever is damaged at its end is left out.
    pub fn read(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
        std::iter::from_fn(move || {
            let (payload_length, rest) = bytes.split_first_chunk()?;
            let (fault_length, rest) = rest.split_first_chunk()?;
            let (payload, rest) =
                rest.split_at_checked(u32::from_le_bytes(*payload_length) as usize)?;
            let (fault, rest) = rest.split_at_checked(u32::from_le_bytes(*fault_length) as usize)?;
            bytes = rest;
            let fault = str::from_utf8(fault).ok().filter(|fault| !fault.is_empty());
            Some(Record { payload, fault })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let mut records = Records::default();
        records.push(b"{}");
        records.push_unreadable(b"x", "no");
        assert_eq!(
            records.as_bytes(),
            b"\x02\0\0\0\0\0\0\0{}\x01\0\0\0\x02\0\0\0xno"
        );
        let read: Vec<_> = Records::read(records.as_bytes())
            .map(|record| (record.payload, record.fault))
            .collect();
        assert_eq!(read, [(&b"{}"[..], None), (b"x", Some("no"))]);
    }
}

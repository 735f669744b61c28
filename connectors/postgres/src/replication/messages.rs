//! The messages of `pgoutput`, in version 1 of its protocol, that carry a table's shape and its rows.

pub(super) enum Message<'a> {
    /// It precedes a table's first change on a connection, and the first after the table has been altered.
    Relation {
        table: u32,
        has_full_identity: bool,
        columns: Vec<(&'a str, u32)>,
    },
    Change(Change<'a>),
    Truncate {
        tables: Vec<u32>,
    },
    /// One that a feed does not need, such as a type's name.
    Other,
}

pub(super) struct Change<'a> {
    pub table: u32,
    pub action: Action,
    /// The whole row before the change. It is `None` unless the table has `replica identity full`.
    pub old: Option<Vec<Value<'a>>>,
    /// For a delete, this is the old row, or as much of it as was sent.
    pub row: Vec<Value<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Null,
    /// A large value that an update has left as it was.
    Unchanged,
    Text(&'a str),
}

struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_be_bytes)
    }

    fn count(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    fn number(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn text(&mut self, length: usize) -> Option<&'a str> {
        let (text, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        str::from_utf8(text).ok()
    }

    fn name(&mut self) -> Option<&'a str> {
        let name = self.text(memchr::memchr(0, self.0)?);
        self.byte().and(name)
    }

    fn value(&mut self) -> Option<Value<'a>> {
        match self.byte()? {
            b'n' => Some(Value::Null),
            b'u' => Some(Value::Unchanged),
            b't' => {
                let length = self.number()?;
                self.text(length as usize).map(Value::Text)
            }
            _ => None,
        }
    }

    fn row(&mut self) -> Option<Vec<Value<'a>>> {
        (0..self.count()?).map(|_| self.value()).collect()
    }

    fn column(&mut self) -> Option<(&'a str, u32)> {
        let _flags = self.byte()?;
        let name = self.name()?;
        let of = self.number()?;
        let _modifier = self.number()?;
        Some((name, of))
    }

    fn relation(&mut self) -> Option<Message<'a>> {
        let table = self.number()?;
        let _schema = self.name()?;
        let _name = self.name()?;
        let has_full_identity = self.byte()? == b'f';
        let columns = (0..self.count()?)
            .map(|_| self.column())
            .collect::<Option<_>>()?;
        Some(Message::Relation {
            table,
            has_full_identity,
            columns,
        })
    }

    /// Each row has a mark before it: `N` for the new one, `O` for the whole old one, and `K` for its key alone.
    fn change(&mut self, action: Action) -> Option<Message<'a>> {
        let table = self.number()?;
        let mark = self.byte()?;
        let mut row = self.row()?;
        let old = (mark == b'O').then(|| row.clone());
        if action == Action::Update && mark != b'N' {
            self.byte()?;
            row = self.row()?;
        }
        Some(Message::Change(Change {
            table,
            action,
            old,
            row,
        }))
    }

    fn truncate(&mut self) -> Option<Message<'a>> {
        let count = self.number()?;
        let _options = self.byte()?;
        let tables = (0..count).map(|_| self.number()).collect::<Option<_>>()?;
        Some(Message::Truncate { tables })
    }
}

impl<'a> Message<'a> {
    /// `None` if it is cut short, or has text that is not UTF-8.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut bytes = Bytes(bytes);
        match bytes.byte()? {
            b'R' => bytes.relation(),
            b'I' => bytes.change(Action::Insert),
            b'U' => bytes.change(Action::Update),
            b'D' => bytes.change(Action::Delete),
            b'T' => bytes.truncate(),
            _ => Some(Self::Other),
        }
    }
}

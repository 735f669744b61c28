//! Numbers with either decimal mark, and with thousands grouped.

use flowx_spec::narrowed;

use super::{Misspelt, is_missing, unreadable};

/// A decimal mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// As in `21.5`.
    Point,
    /// As in `21,5`.
    Comma,
}

impl Mark {
    fn other(self) -> Self {
        if self == Self::Point {
            Self::Comma
        } else {
            Self::Point
        }
    }
}

/// How a file spells its numbers.
#[derive(Debug, Clone, Copy, Default)]
pub struct Numbers {
    /// `None` while nothing has shown it.
    pub mark: Option<Mark>,
    /// Whether the file is of a kind in which `1.234` may well be a thousand.
    pub doubts_point: bool,
}

impl Numbers {
    /// Takes the mark that most of a column's values show.
    pub fn learn<'a>(&mut self, values: impl Iterator<Item = &'a str>) {
        let mut lean = 0_i64;
        let mut unmarked = 0;
        let mut unclear = None;
        for text in values.filter(|text| !is_missing(text)) {
            match (with_mark(text, Mark::Point), with_mark(text, Mark::Comma)) {
                (Some(_), None) => lean += 1,
                (None, Some(_)) => lean -= 1,
                (Some(point), Some(comma)) if point == comma => unmarked += 1,
                (Some(_), Some(_)) => {
                    unclear = Some(if text.contains(',') {
                        Mark::Comma
                    } else {
                        Mark::Point
                    })
                }
                (None, None) => {}
            }
        }
        // Between semicolons, a column in which every value has three digits after one mark has three decimals.
        let uniform = unclear.filter(|_| unmarked == 0 && self.doubts_point);
        let shown = (lean != 0).then_some(if lean > 0 { Mark::Point } else { Mark::Comma });
        self.mark = self.mark.or(shown).or(uniform);
    }

    /// Whether a number has two readings.
    pub fn is_ambiguous(&self, text: &str) -> bool {
        self.read(text) == Err(Misspelt::DecimalOrGroup)
    }

    /// `None` for a cell that stands for no value.
    #[inline]
    pub fn read(&self, text: &str) -> Result<Option<f64>, Misspelt> {
        let trusts_point = self
            .mark
            .map_or(!self.doubts_point, |mark| mark == Mark::Point);
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() && (trusts_point || !text.contains('.')) => {
                Ok(Some(number))
            }
            _ if is_missing(text.trim()) => Ok(None),
            _ => self.everyday(text).map(Some),
        }
    }

    /// The same number as [`read`](Self::read) gives, with every digit and with a point for its mark.
    pub fn digits(&self, text: &str) -> Result<Option<String>, Misspelt> {
        let Some(number) = self.read(text)? else {
            return Ok(None);
        };
        let is_meant = |digits: &String| digits.parse() == Ok(number);
        let marks = [Mark::Point, Mark::Comma].into_iter();
        let mut spellings =
            std::iter::once(text.to_owned()).chain(marks.filter_map(|mark| plain(text, mark)));
        Ok(Some(
            spellings
                .find(is_meant)
                .unwrap_or_else(|| number.to_string()),
        ))
    }

    fn everyday(&self, text: &str) -> Result<f64, Misspelt> {
        let mark = self.mark.unwrap_or(Mark::Point);
        if mark == Mark::Comma
            && !text.contains('.')
            && let Some(number) = text
                .replacen(',', ".", 1)
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
        {
            return Ok(number);
        }
        match (with_mark(text, mark), self.mark) {
            (Some(number), Some(_)) => Ok(number),
            (usual, _) => match (usual, with_mark(text, mark.other())) {
                (Some(usual), Some(other)) if usual != other => Err(Misspelt::DecimalOrGroup),
                // A value such as 21,5 has one reading, whatever its neighbours do.
                (Some(number), _) | (None, Some(number)) => Ok(number),
                (None, None) if text.contains(char::is_numeric) => Err(unreadable(
                    "not a plain number; FlowX reads no unit or other text beside one",
                )),
                (None, None) => Err(unreadable("not a finite number")),
            },
        }
    }
}

fn with_mark(text: &str, mark: Mark) -> Option<f64> {
    plain(text, mark)?
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}

/// A number without its currency and its groups, and with its sign in front.
fn plain(text: &str, mark: Mark) -> Option<String> {
    let bare = |text| str::trim_matches(text, |c: char| c.is_whitespace() || "$€£¥".contains(c));
    let text = narrowed(text);
    let text = bare(&text);
    let bracketed = text
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    let negative = bracketed
        .or(text.strip_prefix(['-', '−']))
        .or(text.strip_suffix('-'));
    let digits = bare(negative.or(text.strip_prefix('+')).unwrap_or(text));
    let (decimal, group) = if mark == Mark::Point {
        ('.', ',')
    } else {
        (',', '.')
    };
    let (whole, fraction) =
        digits.split_at(digits.find([decimal, 'e', 'E']).unwrap_or(digits.len()));
    let groups: Vec<_> = whole.split([group, ' ', '\'', '’']).collect();
    let is_grouped = match &groups[..] {
        // Two digits between the first group and the last are the Indian way.
        [first, middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3
        }
        _ => true,
    };
    let is_digits = groups
        .iter()
        .all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
    if !is_grouped || !is_digits || fraction.contains(group) {
        return None;
    }
    let sign = if negative.is_some() { "-" } else { "" };
    Some([sign, &groups.concat(), &fraction.replacen(',', ".", 1)].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_with_one_reading_needs_no_option() {
        let spellings = [
            ("21,5", 21.5),
            ("1.234,5", 1234.5),
            ("1,234.5", 1234.5),
            ("1 234", 1234.0),
            ("−0,125", -0.125),
            ("($5)", -5.0),
            ("1,5E+03", 1500.0),
        ];
        for (text, number) in spellings {
            assert_eq!(Numbers::default().read(text), Ok(Some(number)), "{text}");
        }
        for text in ["inf", "1e999", "1,2,3", "12 kg", "--5"] {
            assert!(
                matches!(Numbers::default().read(text), Err(Misspelt::Unreadable(_))),
                "{text}"
            );
        }
    }

    #[test]
    fn the_rest_of_the_column_settles_a_number_with_two() {
        let read = |column: &[&str]| {
            let mut numbers = Numbers::default();
            numbers.learn(column.iter().copied());
            numbers.read("1,234")
        };
        assert_eq!(read(&["7"]), Err(Misspelt::DecimalOrGroup));
        assert_eq!(read(&["7,5"]), Ok(Some(1.234)));
        assert_eq!(read(&["7.5"]), Ok(Some(1234.0)));
    }
}

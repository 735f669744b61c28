//! What connectors are told of a row's type.

use flowx_hosting::sink::rows::{Kind, RowType, Width, cells};

use super::*;

fn type_of<T: JsonSchema>() -> RowType {
    let generator = schemars::generate::SchemaSettings::default()
        .for_serialize()
        .into_generator();
    RowType::of_schema(generator.into_root_schema_for::<T>().as_value())
}

fn described<T: JsonSchema>() -> Vec<String> {
    let row = type_of::<T>();
    let columns = row.columns().iter();
    columns
        .map(|column| {
            format!(
                "{}{} {}",
                column.name,
                if column.is_optional { "?" } else { "" },
                column.kind
            )
        })
        .collect()
}

#[test]
fn columns_come_in_their_declared_order_with_their_kinds() {
    assert_eq!(
        described::<Order>().join("; "),
        "id an i64; at a time; name text; note? text; price a decimal; day a date; ratio a float; is_paid a bool; uuid a UUID; \
         state text; tags a list whose items are each text; address a struct; rates a map whose values are each a decimal"
    );
}

#[test]
#[allow(dead_code)]
fn what_has_no_plain_shape_is_json_or_leaves_the_row_open() {
    #[derive(JsonSchema)]
    enum Shape {
        Dot,
        Circle(f64),
    }
    #[derive(JsonSchema)]
    struct Tree {
        size: usize,
        children: Vec<Tree>,
        shape: Shape,
        pair: (u8, String),
        home: Option<Address>,
    }
    #[derive(JsonSchema)]
    struct Open {
        n: u8,
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    }
    assert_eq!(
        described::<Tree>().join("; "),
        "size a u64; children a list whose items are each any JSON; shape? any JSON; pair? any JSON; home? a struct"
    );
    assert_eq!(
        type_of::<Open>().columns()[0].kind,
        Kind::Integer(Width {
            bits: 8,
            is_signed: false
        })
    );
    assert!(type_of::<Open>().closed_columns().is_err());
    assert!(type_of::<u8>().closed_columns().is_err());
}

#[test]
fn a_member_that_would_be_lost_or_a_value_that_is_missing_is_an_error() {
    let row = type_of::<Address>();
    let read = |json| cells(row.columns(), json).map(|cells| cells.iter().flatten().count());
    assert_eq!(read(r#"{"zip":null,"\u0063ity":"a"}"#).unwrap(), 1);
    assert_says(
        &read(r#"{"city":"a","street":1}"#).unwrap_err(),
        &["`street` is no column"],
    );
    assert_says(&read(r#"{"zip":1}"#).unwrap_err(), &["no `city`"]);
}

#[test]
fn only_numbers_in_decimal_columns_are_quoted() {
    let quoted = |json: &str| type_of::<Order>().with_quoted_decimals(json.as_bytes());
    assert_eq!(
        quoted(r#"{"rates": {"b": 1.10, "a": "2"}, "ratio": 1.5, "price": -12345678901234567.123456789}"#).unwrap(),
        r#"{"rates": {"b": "1.10", "a": "2"}, "ratio": 1.5, "price": "-12345678901234567.123456789"}"#
    );
    assert_eq!(quoted(r#"{"price": "1", "ratio": 2}"#), None);
    assert_eq!(quoted("[1"), None);
}

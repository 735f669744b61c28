//! Files as people have them.

use std::io::Write;

use crate::{Desk, pick};

const CLEAN: &str = "event_time,site,value\n2026-01-13T09:00:00Z,Zürich,1234.5\n2026-01-13T15:30:00Z,Zürich,-0.25\n";
const FIRST: &str = r#"{"event_time":"2026-01-13T09:00:00Z","site":"Z\u00fcrich","value":1234.5}"#;
const SECOND: &str = r#"{"event_time":1768318200000,"site":"Zürich","value":"-0.25"}"#;
const REPLAY: &str = "replay in --window tumbling:1h --key site --value value";

#[track_caller]
fn assert_reads_as_clean(what: &str, content: impl AsRef<[u8]>, flags: &str) {
    let lines = Desk::with("in", content).json(&format!("{REPLAY} {flags}"));
    let expected = "2026-01-13T09:00:00Z Zürich 1234.5; 2026-01-13T15:00:00Z Zürich -0.25";
    assert_eq!(pick(&lines, "window", "start key sum"), expected, "{what}");
    assert_eq!(pick(&lines, "rejected", "line detail"), "", "{what}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_encoding_gives_the_same_result() {
    for text in [
        CLEAN.to_owned(),
        format!("{FIRST}\n{SECOND}\n"),
        format!("[{FIRST},\n{SECOND}]"),
    ] {
        let marked = format!("\u{feff}{text}");
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_reads_as_clean("a byte-order mark", &marked, "");
        assert_reads_as_clean("UTF-16LE", &little, "");
        assert_reads_as_clean(
            "a mark against the flag",
            &marked,
            "--encoding windows-1252",
        );
        let big: Vec<_> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for (name, bytes) in [
            ("utf-16be", big),
            (
                "windows-1252",
                encoding_rs::WINDOWS_1252.encode(&text).0.into(),
            ),
        ] {
            assert_reads_as_clean(name, &bytes, &format!("--encoding {name}"));
            Desk::with("in", &bytes)
                .run(REPLAY)
                .exits(2)
                .says("--encoding windows-1252");
        }
        assert_reads_as_clean("CRLF", text.replace('\n', "\r\n"), "");
        assert_reads_as_clean("CR", text.replace('\n', "\r"), "");
        assert_reads_as_clean("gzip", gzip(text.as_bytes()), "");
        assert_reads_as_clean("gzip of UTF-16", gzip(&little), "");
    }
}

#[test]
fn tables_as_spreadsheets_save_them_give_the_same_result() {
    for table in [
        &CLEAN.replace(',', "\t"),
        "sep=;\nEvent Time;SITE;Value\n13.01.2026 09:00;Zürich;1.234,5\n13.01.2026 15:30;Zürich;-0,25\n",
        &format!("Readings,,\nExported,2026-02-01,\n,,\n{CLEAN}\n,,\n"),
        &format!("All readings, by site\n\n{}", CLEAN.replace(',', " | ")),
        " event_time , site , value \n1/13/2026 9:00 AM, \"Zürich\" ,\"1,234.5\"\n\n1/13/2026 3:30 PM,Zürich,-.25",
        "date,time,site,value\n13 Jan 2026,9:00,Zürich,1234.5\n13 Jan 2026,15:30,Zürich,-0.25\n",
        "event_time,note,site,value\n2026-01-13 09:00,\"two\n\nlines, \"\"quoted\"\"\",Zürich,1234.5\n2026-01-13 15:30,,Zürich,-0.25\n",
        &CLEAN.replace("1234.5\n", "１２３４.５\n\u{feff}event_time,site,value\n"),
        "\"event_time\",\"site\",\"value\"\n\"r1\",2026-01-13 09:00,\"Zürich\",1234.5\n\"r2\",2026-01-13 15:30,\"Zürich\",-0.25\n",
        "event_time\tsize\tsite\tvalue\n2026-01-13 09:00\t\"wide\tZürich\t1234.5\n2026-01-13 15:30\t3.5\"\tZürich\t-0.25\n",
        "event_time\tfrom\tto\tsite\tvalue\n2026-01-13 09:00\t\"a\tb\"\tZürich\t1234.5\n2026-01-13 15:30\t\"a\tb\"\tc\tZürich\t-0.25\n",
        "event_time,size,site,value\n2026-01-13 09:00,\"wide,Zürich,1234.5\n2026-01-13 15:30,3.5\",Zürich,-0.25\n",
    ] {
        assert_reads_as_clean(table, table, "");
    }
}

#[test]
fn json_in_each_shape_gives_the_same_result() {
    let event = |time, value| {
        format!(
            r#"{{"specversion":"1.0","id":"1","time":"{time}","data":{{"site":"Zürich","value":{value}}}}}"#
        )
    };
    let events = [
        event("2026-01-13T09:00:00Z", 1234.5),
        event("2026-01-13T15:30:00Z", -0.25),
    ];
    for (json, flags) in [
        (
            format!(r#"{{"meta":{{"tags":["]"]}},"result":{{"items":[{FIRST},{SECOND}]}}}}"#),
            "",
        ),
        (
            format!(r#"{{"links":[{{"a":1}}],"data":{{"rows":[{FIRST},{SECOND}]}}}}"#),
            "--path data.rows",
        ),
        (
            format!("{{\"rows\":[{FIRST}]}}\n{{\"rows\":[{SECOND}]}}\n"),
            "--path rows",
        ),
        (format!("// exported today\n[\n{FIRST},\n{SECOND},\n]"), ""),
        (
            format!("{FIRST}\n{SECOND}")
                .replace('{', "{\n")
                .replace('}', "\n}"),
            "",
        ),
        (
            format!(
                r#"[{{"days":[{{"rows":[{FIRST}]}},{{"note":1}}]}},{{"days":[{{"rows":[[{SECOND}]]}}]}}]"#
            ),
            "--path days.rows",
        ),
        (format!("{FIRST}\n{SECOND}").replace('}', ",\"x\":NaN}"), ""),
        (events.join("\n"), ""),
        (format!("[{}]", events.join(",")), ""),
    ] {
        assert_reads_as_clean(&json, &json, flags);
    }
}

#[test]
fn nested_fields_have_dotted_paths() {
    let desk = Desk::with(
        "in",
        r#"{"meta":{"at":"2026-01-01T00:00:00Z"},"a.b":"dotted","m":{"n":{"v":2}}}"#,
    );
    assert_eq!(
        pick(
            &desk.json("replay in --window tumbling:1m --key a.b --value m.n.v"),
            "window",
            "key sum"
        ),
        "dotted 2.0"
    );
    desk.run("replay in --window tumbling:1m --value v")
        .exits(2)
        .says("`a.b`, `m.n.v`, `meta.at`");
}

#[test]
fn keys_keep_the_spaces_inside_their_quotes() {
    for content in [
        "t,k\n2026-01-01, x \n2026-01-01, \" x\" \n2026-01-01,\"x\"\n",
        r#"[{"t":"2026-01-01","k":"x"},{"t":"2026-01-01","k":" x"},{"t":"2026-01-01","k":"x"}]"#,
    ] {
        let lines = Desk::with("in", content).json("replay in --window tumbling:1m --key k");
        assert_eq!(
            pick(&lines, "window", "key count"),
            " x 1; x 2",
            "{content}"
        );
    }
}

#[test]
fn a_name_means_a_cloud_event_s_data_before_its_envelope() {
    let event = r#"{"specversion":"1.0","id":"outer","type":"sale","time":"2026-01-01T00:00:00Z","data":{"id":"inner","paid":"2026-02-01"}}"#;
    let desk = Desk::with("in", event);
    let window = |flags| {
        pick(
            &desk.json(&format!("replay in --window tumbling:1d {flags}")),
            "window",
            "start key",
        )
    };
    assert_eq!(
        window("--key id --key type"),
        "2026-01-01T00:00:00Z [inner,sale]"
    );
    assert_eq!(
        window("--key data.id --time data.paid"),
        "2026-02-01T00:00:00Z inner"
    );
}

#[test]
fn an_ambiguous_file_names_the_flag_that_settles_it() {
    let cases = [
        (
            "t,v\n01/02/2026,1\n",
            "line 2: `t` is \"01/02/2026\": day, month and year",
            "--date-order mdy",
            "2026-01-02T00:00:00Z 1.0",
        ),
        (
            "t,v\n2026-01-01,\"1,234\"\n",
            "--decimal point or --decimal comma",
            "--decimal comma",
            "2026-01-01T00:00:00Z 1.234",
        ),
        (
            "t;v\n2026-01-01;1.234\n2026-01-01;6\n",
            "--decimal point or",
            "--decimal comma",
            "2026-01-01T00:00:00Z 1240.0",
        ),
        (
            "sent,seen,v\n2026-01-01,2026-01-02,1\n",
            "--time: `sent`, `seen`",
            "--time seen",
            "2026-01-02T00:00:00Z 1.0",
        ),
        (
            "t,v\n25/12/31,1\n",
            "--date-order dmy, mdy or ymd",
            "--date-order ymd",
            "2025-12-31T00:00:00Z 1.0",
        ),
        (
            "t,v\n2026010100,1\n",
            "a date or an epoch",
            "--time-format %Y%m%d%H",
            "2026-01-01T00:00:00Z 1.0",
        ),
        (
            "t,v\n134116992000000000,1\n",
            "filetime",
            "--time-unit filetime",
            "2026-01-01T00:00:00Z 1.0",
        ),
        (
            "t,v\n2026-01-01 21:00 PST,1\n",
            "abbreviation",
            "--time-zone America/Vancouver",
            "2026-01-02T00:00:00Z 1.0",
        ),
        (
            "t,v\n2026-02,1\n",
            "--time-format",
            "--time-format %Y-%m",
            "2026-02-01T00:00:00Z 1.0",
        ),
        (
            "day,hr,v\n2026-01-01,24,1\n",
            "--time day+hr",
            "--time day+hr",
            "2026-01-02T00:00:00Z 1.0",
        ),
        (
            "birth_date,timestamp,v\n1990-04-04,46023.5,1\n",
            "--time: `timestamp`, `birth_date`",
            "--time timestamp --time-unit excel",
            "2026-01-01T00:00:00Z 1.0",
        ),
        (
            "t   v\n2026-01-01  1\n",
            "--delimiter",
            "--delimiter space",
            "2026-01-01T00:00:00Z 1.0",
        ),
        (
            "t,v\n46023.5,1\n",
            "--time-unit",
            "--time-unit excel",
            "2026-01-01T00:00:00Z 1.0",
        ),
        (
            r#"{"a":[{"x":1}],"b":[{"t":"2026-01-01","v":1}]}"#,
            "--path: a, b",
            "--path b",
            "2026-01-01T00:00:00Z 1.0",
        ),
    ];
    for (content, said, flag, window) in cases {
        let desk = Desk::with("in", content);
        let line = "replay in --window tumbling:1d --value v";
        desk.run(line).exits(2).says(said);
        assert_eq!(
            pick(&desk.json(&format!("{line} {flag}")), "window", "start sum"),
            window
        );
    }
}

#[test]
fn a_date_far_down_the_file_settles_day_and_month() {
    let desk = Desk::with(
        "in",
        format!(
            "t\n{}13/02/2026 10:00\n",
            "01/02/2026 10:00\n".repeat(3_000)
        ),
    );
    assert_eq!(
        pick(
            &desk.json("replay in --window tumbling:1mo"),
            "window",
            "start count"
        ),
        "2026-02-01T00:00:00Z 3001"
    );
}

#[test]
fn a_bad_record_is_diverted_with_its_line_and_spoils_no_other() {
    let cases = [
        (
            "t,n\n2026-01-01,\"open\n\n2026-01-01,a\n2026-01-01,b,c\n2026-01-01,\"d\"\n",
            "0 2; 2 5",
        ),
        (
            "{\"t\":\"2026-01-01\n{\"t\":\"2026-01-01\"}\n\n[1]\n{\"t\":\"2026-01-01\"}\n",
            "0 1; 2 4",
        ),
        (
            "[{\"t\":\"2026-01-01\"},\n7,\n{\"t\":\"2026-01-01\"},\n",
            "1 2; 3 4",
        ),
    ];
    for (content, diverted) in cases {
        let lines = Desk::with("in", content).json("replay in --window tumbling:1m");
        assert_eq!(
            (
                pick(&lines, "window", "count"),
                pick(&lines, "rejected", "index line")
            ),
            ("2".into(), diverted.into()),
            "{content}"
        );
    }
}

#[test]
fn a_file_with_nothing_to_use_is_an_error_that_says_why() {
    let zipped = gzip(CLEAN.as_bytes());
    let cases: [(&[u8], _); 12] = [
        (b"BZh91AY&SY", "bzip2"),
        (b"event_time,site,value\n2026-01-01,a,3 kg\n", "reads no unit"),
        (b"event_time,site,value\nJan  5 09:00:00,a,3\n", "has no year"),
        (b"event_time,site,value\n1.76723E+12,a,3\n", "a spreadsheet has rounded"),
        (br#"{"event_time":["2026-01-01"],"site":["a"],"value":[3]}"#, "by columns"),
        (b"event_time,site,value,x\n2026-01-01,a,1,9\nevent_time,site,x,value\n2026-01-01,a,9,1\n", "line 3: this is a second header"),
        (b"event_time,site,value\n2026-01-01,a,1\nevent_time,x,site,value\n2026-01-01,9,a,1\n2026-01-01,9,a,1\n", "line 3: this is a second header"),
        (b"", "has no records"),
        (b"event_time,site,value\n", "has no records"),
        (b"PK\x03\x04....", "save or unpack it as CSV"),
        (&[0; 100], "it is not text"),
        (&zipped[..zipped.len() - 12], "cannot read in"),
    ];
    for (content, said) in cases {
        Desk::with("in", content).run(REPLAY).exits(2).says(said);
    }
    Desk::new().run(REPLAY).exits(2).says("cannot read in");
}

#[test]
fn no_damage_to_a_file_makes_the_command_panic() {
    let desk = Desk::new();
    let mut random = fastrand::Rng::with_seed(3);
    let samples = [
        CLEAN.to_owned(),
        format!("{FIRST}\n{SECOND}\n"),
        format!("{{\"a\":{{\"b\":[{FIRST},\n{SECOND}]}}}}"),
    ];
    for round in 0..150 {
        let mut bytes = samples[round % 3].clone().into_bytes();
        for _ in 0..random.usize(1..6) {
            let at = random.usize(..bytes.len());
            bytes.splice(
                at..at + random.usize(..2),
                random.choice(*b"\"\n\r,;:{}[]\\/-+.9 \xc3\xff\0"),
            );
        }
        desk.write("in", &bytes);
        let ran = desk.run(&format!("{REPLAY} --output out"));
        assert!(
            matches!(ran.code, 0 | 2),
            "{ran:?} for {}",
            bytes.escape_ascii()
        );
    }
}

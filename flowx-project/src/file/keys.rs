//! Every key of a project, but for those of a trigger, which `flowx-spec` has.

use flowx_spec::Scope;

use super::grammar::Form::{
    self, Address, Count, Duration, Either, Flag, Headers, Kinds, List, Named, Secret, Several,
    Size, Table, Text, Texts, Trigger, Word,
};
use super::grammar::{Key, Kind};

/// The version of the format that this build reads.
pub(crate) const FORMAT: u64 = 1;

const fn optional(name: &'static str, form: Form, help: &'static str) -> Key {
    Key {
        name,
        form,
        is_required: false,
        help,
    }
}

const fn required(name: &'static str, form: Form, help: &'static str) -> Key {
    Key {
        name,
        form,
        is_required: true,
        help,
    }
}

pub(super) const PROJECT: Form = Table(&[
    optional("$schema", Text, "Where an editor finds this schema."),
    required("format", Count, "Write `format = 1`."),
    optional(
        "connections",
        Named(&Kinds(CONNECTION_KINDS, &[])),
        "Servers, by name.",
    ),
    optional(
        "feeds",
        Named(&Kinds(FEED_KINDS, &[])),
        "Sources other than streams, by the name that a trigger gives as its `source`.",
    ),
    optional(
        "statics",
        Named(&Kinds(&[Kind(FILE)], STATIC)),
        "Tables that are read once, by name.",
    ),
    required("flows", Named(&FLOW), "It holds each flow under its id."),
]);

pub(super) const REFERENCE: Form = Kinds(
    &[
        Kind(&[required("env", Text, "The variable that has the value.")]),
        Kind(&[required("file", Text, "The file that has the value.")]),
    ],
    &[],
);

const PROVIDED: Kind = Kind(&[required(
    "provided_by",
    Word(&["host"]),
    "The host's own configuration has it, under this name.",
)]);

pub(crate) const CONNECTION_KINDS: &[Kind] = &[
    Kind(&[required(
        "redis",
        Address,
        "The connection string of a Redis.",
    )]),
    Kind(&[required(
        "kafka",
        Address,
        "The connection string of a Kafka cluster.",
    )]),
    Kind(&[required(
        "postgres",
        Address,
        "The connection string of a PostgreSQL database.",
    )]),
    Kind(&[required(
        "clickhouse",
        Address,
        "The address of a ClickHouse database.",
    )]),
    PROVIDED,
];

const CONNECTION: Key = optional(
    "connection",
    Text,
    "One of `connections`. The default is the server of the usual variable.",
);
const EVERY: Key = optional("every", Duration, "The pause between two looks.");
const RECORDS_AT: Key = optional(
    "records_at",
    Text,
    "The dotted path of the records in a JSON document.",
);
const BEARER: Key = optional("bearer", Secret, "A bearer token.");
const HEADERS: Key = optional("headers", Headers, "Further headers, by name.");
const CA: Key = optional("ca", Text, "A PEM file of the authorities to trust.");

const FILE_NAME: Key = required("file", Text, "A file, a pattern or a folder.");
const FILE_FORMAT: Key = optional(
    "format",
    Word(&["csv", "tsv", "jsonl", "json"]),
    "The format, where the content does not show it.",
);
const DELIMITER: Key = optional(
    "delimiter",
    Text,
    "The character between cells, where the content does not show it.",
);
const ENCODING: Key = optional("encoding", Text, "The encoding of text that is not UTF-8.");
const DECIMAL: Key = optional("decimal", Word(&["point", "comma"]), "The decimal mark.");
const FILE: &[Key] = &[
    FILE_NAME,
    FILE_FORMAT,
    DELIMITER,
    ENCODING,
    DECIMAL,
    RECORDS_AT,
];

const STATIC: &[Key] = &[
    required(
        "fields",
        Named(&FIELD),
        "It gives each column's type, as in `fields = { sku = \"text\" }`.",
    ),
    optional("accept", Text, "The digest to which the table may change."),
];

pub(crate) const FEED_KINDS: &[Kind] = &[
    Kind(&[
        FILE_NAME,
        FILE_FORMAT,
        DELIMITER,
        ENCODING,
        DECIMAL,
        RECORDS_AT,
        optional("watch", Flag, "Whether to wait for further files."),
        optional(
            "settled",
            Duration,
            "How long a watched file must stay the same before it is read.",
        ),
    ]),
    Kind(&[
        required("postgres", Text, "A PostgreSQL table to poll."),
        required("poll", Text, "It names the column that rises."),
        EVERY,
        CONNECTION,
    ]),
    Kind(&[
        required(
            "changes",
            Text,
            "A PostgreSQL table whose changes to follow.",
        ),
        optional("inserts_only", Flag, "Whether to give only new rows."),
        optional(
            "without_snapshot",
            Flag,
            "Whether to leave out the rows that the table has at first.",
        ),
        optional("publication", Text, "A publication of your own."),
        CONNECTION,
    ]),
    Kind(&[
        required("clickhouse", Text, "A ClickHouse table."),
        optional(
            "poll",
            Text,
            "The column that rises. Without it, the feed is a snapshot.",
        ),
        EVERY,
        CONNECTION,
    ]),
    Kind(&[
        required("http", Address, "An address to poll."),
        required(
            "every",
            Duration,
            "It is the pause between two requests, such as \"30s\".",
        ),
        RECORDS_AT,
        BEARER,
        HEADERS,
        CA,
    ]),
    Kind(&[
        required("websocket", Address, "A WebSocket to read."),
        optional("subscribe", Texts, "Messages to send on connecting."),
        optional("max_backlog", Size, "How much may wait in memory."),
        RECORDS_AT,
        BEARER,
        HEADERS,
        CA,
    ]),
    Kind(&[
        required(
            "endpoint",
            Address,
            "The `host:port` at which to take records.",
        ),
        optional("token", Secret, "The token that clients must send."),
        optional("max_body", Size, "The largest body."),
        optional("max_rate", Count, "The most requests a second."),
    ]),
];

const FIELD: Form = Either(
    &Text,
    &Table(&[
        required(
            "type",
            Text,
            "It is `text`, `int`, `float`, `decimal(18, 2)`, `bool`, `time`, `date` or `json`, with `?` if it may be null.",
        ),
        optional(
            "from",
            Texts,
            "Its name in the record, or the names on the way to it.",
        ),
        optional("unit", Text, "The unit of a time that is a number."),
        optional("zone", Text, "The zone of a time that has no offset."),
        optional("format", Text, "The spelling of a time or a date."),
        optional(
            "order",
            Word(&["dmy", "mdy", "ymd"]),
            "The order of day, month and year.",
        ),
    ]),
);

const FIELDS: Key = optional(
    "fields",
    Named(&FIELD),
    "The record's fields, with their types.",
);
const EVENT_TIME: Key = optional(
    "event_time",
    Text,
    "The field of the event time, unless only one is a time.",
);
const EVENT_END: Key = optional("event_end", Text, "The field at which an event ends.");
const EVENT_ID: Key = optional(
    "event_id",
    Text,
    "The column by which a duplicate is known.",
);
const OPERATORS: Key = optional(
    "operators",
    List(&Kinds(OPERATOR_KINDS, &[])),
    "What happens to each record, in order.",
);

pub(crate) const OPERATOR_KINDS: &[Kind] = &[
    Kind(&[required(
        "filter",
        Text,
        "Keeps the records for which this expression is true.",
    )]),
    Kind(&[required(
        "compute",
        Named(&Text),
        "Adds or replaces columns, each by an expression.",
    )]),
    Kind(&[required("select", Texts, "Keeps these columns.")]),
    Kind(&[required("drop", Texts, "Removes these columns.")]),
    Kind(&[
        required("lookup", Text, "Adds the columns of this static table."),
        required(
            "on",
            Texts,
            "It names the columns that the record and the table share.",
        ),
        optional(
            "missing",
            Word(&["reject", "null", "drop"]),
            "What becomes of a record that the table lacks.",
        ),
    ]),
];

/// The keys of an input that are not a trigger's.
pub(crate) const INPUT_KEYS: &[Key] = &[
    required("name", Text, "It is what the flow calls the input."),
    required("source", Text, "It names the stream or the feed to read."),
    FIELDS,
    EVENT_TIME,
    EVENT_END,
    EVENT_ID,
    OPERATORS,
];

const TRIGGER: Form = Trigger(
    &[
        optional("source", Text, "The stream or the feed to read."),
        optional(
            "inputs",
            List(&Trigger(INPUT_KEYS, Scope::Input)),
            "The inputs of a union or a join.",
        ),
    ],
    Scope::Trigger,
);

const BY_DATE: Key = optional("by_date", Text, "The column whose day names a folder.");
const BY: Key = optional("by", Texts, "The columns whose values name folders.");
const ROLL_AFTER: Key = optional(
    "roll_after",
    Duration,
    "How long rows are gathered for one file.",
);
const ROLL_AT: Key = optional("roll_at", Size, "How much ends a file sooner.");
const GZIP: Key = optional("gzip", Flag, "Whether to compress with gzip.");

pub(crate) const SINK_KINDS: &[Kind] = &[
    Kind(&[
        required("parquet", Text, "A folder of Parquet files."),
        BY_DATE,
        BY,
        ROLL_AFTER,
        ROLL_AT,
        GZIP,
    ]),
    Kind(&[
        required("csv", Text, "A folder of CSV files."),
        BY_DATE,
        BY,
        ROLL_AFTER,
        ROLL_AT,
        GZIP,
    ]),
    Kind(&[
        required("json_lines", Text, "A folder of JSON Lines files."),
        BY_DATE,
        BY,
        ROLL_AFTER,
        ROLL_AT,
        GZIP,
    ]),
    Kind(&[
        required("postgres", Text, "A PostgreSQL table."),
        optional(
            "upsert",
            Texts,
            "The columns by which a row replaces an earlier one.",
        ),
        optional("create", Flag, "Whether to create a missing table."),
        CONNECTION,
    ]),
    Kind(&[
        required("clickhouse", Text, "A ClickHouse table."),
        optional(
            "gather",
            Duration,
            "How long rows are gathered for one insert.",
        ),
        CONNECTION,
    ]),
    Kind(&[
        required("kafka", Text, "A Kafka topic."),
        optional("key", Text, "The column that is each message's key."),
        optional(
            "timestamp",
            Text,
            "The column that is each message's timestamp.",
        ),
        optional("headers", Named(&Text), "The column of each header."),
        CONNECTION,
    ]),
    Kind(&[
        required("webhook", Address, "An address to post to."),
        optional("batch", Count, "The most rows in one request."),
        optional("sign", Secret, "The secret that signs each request."),
        optional(
            "idempotent",
            Flag,
            "Whether the receiver acts once on each idempotency key.",
        ),
        BEARER,
        HEADERS,
        CA,
    ]),
    Kind(&[required(
        "print",
        Word(&["stdout"]),
        "Prints each row as a line of JSON.",
    )]),
    PROVIDED,
];

const COLUMNS: Key = optional(
    "columns",
    Texts,
    "The columns to write. The default is all.",
);

const SINK: Form = Kinds(
    SINK_KINDS,
    &[
        optional(
            "delivery",
            Word(&[
                "ExactlyOnce",
                "EffectivelyOnce",
                "AtLeastOnce",
                "BestEffort",
            ]),
            "What this sink and the flow's sources must give. The default is `ExactlyOnce`.",
        ),
        COLUMNS,
    ],
);

const EMIT: Form = Table(&[
    required(
        "event",
        Text,
        "It is the id that the next flow gives as its `source`.",
    ),
    optional("version", Text, "The event's version."),
    optional(
        "event_time",
        Text,
        "The column of its time. The default is `window_start`.",
    ),
    optional("key", Texts, "The columns that decide its partition."),
    optional("partitions", Count, "How many streams it is divided among."),
    COLUMNS,
    CONNECTION,
]);

const SIDE_OUTPUT: Form = Either(
    &Word(&["table"]),
    &Kinds(
        &[
            Kind(&[required("file", Text, "A file of JSON Lines.")]),
            Kind(&[required("stream", Text, "A stream."), CONNECTION]),
        ],
        &[],
    ),
);

const FLOW: Form = Table(&[
    optional("version", Text, "The flow's version. The default is 1.0.0."),
    optional("owner", Text, "Who answers for it."),
    optional(
        "deadline",
        Duration,
        "How long one window's query may take.",
    ),
    required(
        "trigger",
        TRIGGER,
        "Write, say, `trigger = { source = \"clicks\", window = \"tumbling:1m\" }`.",
    ),
    FIELDS,
    EVENT_TIME,
    EVENT_END,
    EVENT_ID,
    OPERATORS,
    optional(
        "join",
        Word(&["inner", "left"]),
        "Whether a join keeps a left record that has no match.",
    ),
    optional(
        "aggregates",
        Named(&Text),
        "What is computed for each window and key, by the name of its column.",
    ),
    optional(
        "query",
        Text,
        "A SELECT over the table `input`, which has a closed window's rows.",
    ),
    optional("query_memory", Size, "How much memory that query may use."),
    optional("sinks", Named(&SINK), "Where the rows go, by name."),
    optional(
        "emit",
        Several(&EMIT),
        "The event that each row becomes, for another flow; or a list of such events.",
    ),
    required(
        "side_output",
        SIDE_OUTPUT,
        "It takes the records that cannot be placed; write `side_output = \"table\"`.",
    ),
]);

-- Version 1 of the journal. Times are microseconds since 1970. Each dialect spells out the types in braces.

create table if not exists flowx.migration (
    version bigint primary key
);

create table if not exists flowx.subscription (
    id {serial},
    flow text not null,
    name text not null,
    -- The row that a renamed subscription began as, which holds all its state.
    continues bigint,
    -- A JSON list with the key of each lane's stream.
    streams text not null,
    -- Null from a reset until a host begins the subscription anew.
    declaration text,
    resets bigint not null default 0,
    paused_at bigint,
    -- JSON for a status: what the last accepted deploy declares, and why a later one was refused.
    outline text,
    refusal text,
    unique (flow, name)
);

-- The live nodes, each with a JSON list of the subscriptions of which it asks for its part.
create table if not exists flowx.node (
    holder {uuid} primary key,
    node text not null,
    subscriptions text not null,
    -- JSON for a status: how its shares stood when it last renewed.
    report text not null,
    renewed_at bigint not null,
    expires_at bigint not null
);

-- A share is a partition's number, 0 for an undivided subscription, or -1 for the merge of a fold.
create table if not exists flowx.lease (
    subscription bigint not null,
    share bigint not null,
    token bigint not null,
    holder {uuid},
    node text,
    expires_at bigint not null,
    primary key (subscription, share),
    -- Makes the token part of a key, so that a takeover conflicts with FOR KEY SHARE and a renewal does not.
    unique (subscription, share, token)
);

create table if not exists flowx.checkpoint (
    subscription bigint not null,
    share bigint not null,
    body text,
    written_at bigint,
    -- What the merge of a fold needs of the body.
    watermark bigint,
    live bigint,
    partial_until bigint,
    stop_code text,
    stop_message text,
    stop_lane bigint,
    accepted_loss text,
    primary key (subscription, share)
);

-- A fold's accumulators, many to a row.
create table if not exists flowx.segment (
    subscription bigint not null,
    share bigint not null,
    serial bigint not null,
    version text not null,
    body {bytes} not null,
    primary key (subscription, share, serial)
);

-- The accumulators of closed windows, many to a row, that a fold's lanes leave for its merge.
create table if not exists flowx.partial (
    subscription bigint not null,
    first_end bigint not null,
    lane bigint not null,
    serial bigint not null,
    last_end bigint not null,
    version text not null,
    body {bytes} not null,
    primary key (subscription, first_end, lane, serial)
);

create table if not exists flowx.instance (
    id {uuid} primary key,
    subscription bigint not null,
    share bigint not null,
    flow_version text not null,
    key text not null,
    window_start bigint,
    window_end bigint,
    records bigint not null,
    digest bigint not null,
    state text not null,
    generation bigint not null default 0,
    input {bytes},
    output {bytes},
    error text,
    started_at bigint not null,
    ended_at bigint
);
create index if not exists instance_by_window on flowx.instance (subscription, share, window_end);
create index if not exists instance_finished on flowx.instance (subscription, share, ended_at) where state = 'finished';
create index if not exists instance_running on flowx.instance (subscription, share, window_end) where state = 'running';
create index if not exists instance_queued on flowx.instance (subscription, share, started_at) where state = 'queued';
create index if not exists instance_parked on flowx.instance (started_at) where state = 'parked';

create table if not exists flowx.log (
    instance {uuid} not null,
    chunk bigint not null,
    body {bytes} not null,
    primary key (instance, chunk)
);

create table if not exists flowx.outbox (
    seq {serial},
    subscription bigint not null,
    share bigint not null,
    name text not null,
    payload text not null,
    relayed_at bigint
);
create index if not exists outbox_unsent on flowx.outbox (subscription, share, seq) where relayed_at is null;
create index if not exists outbox_sent on flowx.outbox (subscription, share, relayed_at) where relayed_at is not null;

create table if not exists flowx.operation (
    at bigint not null,
    action text not null,
    subject text not null,
    detail text not null
);

insert into flowx.migration (version) values (1) on conflict do nothing;

-- What the table side output keeps. The digest is of `raw`.
create table if not exists flowx.rejected (
    seq {serial},
    stored_at bigint not null,
    key text not null,
    digest bigint not null,
    subscription text not null,
    lane bigint not null,
    input text,
    position text not null,
    reason text not null,
    detail text,
    event_time bigint,
    watermark bigint,
    field text,
    raw {bytes} not null,
    unique (key, digest)
);

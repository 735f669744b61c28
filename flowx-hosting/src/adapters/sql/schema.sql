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
    stream text not null,
    declaration text not null,
    stop_code text,
    stop_message text,
    accepted_loss text,
    unique (flow, name)
);

create table if not exists flowx.lease (
    subscription bigint not null,
    lane bigint not null,
    token bigint not null,
    holder {uuid} not null,
    node text not null,
    expires_at bigint not null,
    primary key (subscription, lane),
    -- Makes the token part of a key, so that a takeover conflicts with FOR KEY SHARE and a renewal does not.
    unique (subscription, lane, token)
);

create table if not exists flowx.checkpoint (
    subscription bigint not null,
    lane bigint not null,
    body text not null,
    written_at bigint not null,
    primary key (subscription, lane)
);

-- A fold's accumulators, many to a row.
create table if not exists flowx.segment (
    subscription bigint not null,
    lane bigint not null,
    serial bigint not null,
    version text not null,
    body {bytes} not null,
    primary key (subscription, lane, serial)
);

create table if not exists flowx.instance (
    id {uuid} primary key,
    subscription bigint not null,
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
create index if not exists instance_by_window on flowx.instance (subscription, window_end);
create index if not exists instance_finished on flowx.instance (subscription, ended_at) where state = 'finished';
create index if not exists instance_running on flowx.instance (subscription, window_end) where state = 'running';
create index if not exists instance_queued on flowx.instance (subscription, started_at) where state = 'queued';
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
    name text not null,
    payload text not null,
    relayed_at bigint
);
create index if not exists outbox_unsent on flowx.outbox (subscription, seq) where relayed_at is null;
create index if not exists outbox_sent on flowx.outbox (subscription, relayed_at) where relayed_at is not null;

create table if not exists flowx.operation (
    at bigint not null,
    action text not null,
    subject text not null,
    detail text not null
);

insert into flowx.migration (version) values (1) on conflict do nothing;

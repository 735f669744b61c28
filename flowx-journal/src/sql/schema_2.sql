-- What version 2 adds to version 1. It changes no table, so that it waits for no running host.

-- One row for each recent commit under a lease's token. A host that misses one of its own knows that the journal has gone back.
create table if not exists flowx.witness (
    subscription bigint not null,
    share bigint not null,
    token bigint not null,
    serial bigint not null,
    primary key (subscription, share, token, serial)
);

-- What the destination said of some relayed events of one name, by which the relay asks whether it still has them.
create table if not exists flowx.receipt (
    subscription bigint not null,
    share bigint not null,
    name text not null,
    first_seq bigint not null,
    body text not null,
    relayed_at bigint not null,
    primary key (subscription, share, name, first_seq)
);
create index if not exists receipt_by_age on flowx.receipt (subscription, share, relayed_at);

-- One row, which tells this journal's stamps from those of another that writes to the same stream.
create table if not exists flowx.identity (
    id bigint primary key
);
insert into flowx.identity select {now} where not exists (select 1 from flowx.identity);

-- The streams to which each subscription has emitted. `stream` has no partition's number.
-- `state` is 'emits', 'cuts' for a trigger with no window, 'ended' after a cutover or a deploy that dropped the event, or 'retired'.
create table if not exists flowx.emits (
    stream text not null,
    subscription bigint not null,
    partitions bigint,
    state text not null,
    primary key (stream, subscription)
);

-- What a share tells the flows downstream of it. Both are JSON, and a reset clears `promise`.
create table if not exists flowx.progress (
    subscription bigint not null,
    share bigint not null,
    counters text not null,
    promise text,
    primary key (subscription, share)
);

-- How many commits of events each term has made. A stamp that names a later one is from before the journal went back.
create table if not exists flowx.claim (
    term bigint primary key,
    commits bigint not null
);

-- The outbox's rows for sinks, as JSON Lines, until their sink has them. `epoch` is set once one has taken them.
create table if not exists flowx.parcel (
    seq {serial},
    subscription bigint not null,
    share bigint not null,
    sink text not null,
    row_count bigint not null,
    bytes bigint not null,
    body text not null,
    epoch {uuid}
);
create index if not exists parcel_by_sink on flowx.parcel (subscription, share, sink, seq);
create index if not exists parcel_by_epoch on flowx.parcel (epoch) where epoch is not null;

-- The rows of its parcels from `first_row` up to `end_row` are being written. `note` is set once they are to be committed.
create table if not exists flowx.epoch (
    id {uuid} primary key,
    subscription bigint not null,
    share bigint not null,
    sink text not null,
    writer text not null,
    first_row bigint not null,
    end_row bigint not null,
    note text
);

-- The rows that a sink has refused for good.
create table if not exists flowx.refused (
    seq {serial},
    subscription bigint not null,
    share bigint not null,
    sink text not null,
    body text not null,
    cause text not null,
    refused_at bigint not null
);
create index if not exists refused_by_sink on flowx.refused (subscription, sink);

-- The records that a feed has given one subscription, by ordinal. Those after `tail` are staged, and no reader sees them.
-- `generation` fences earlier runs of the feed. The counts of bytes only rise. `hold` is JSON.
create table if not exists flowx.spool (
    id {serial},
    subscription bigint not null,
    feed text not null,
    token {uuid} not null,
    has_history bigint not null,
    generation bigint not null default 0,
    written bigint not null default 0,
    written_bytes bigint not null default 0,
    arrived bigint not null default 0,
    tail bigint not null default 0,
    tail_bytes bigint not null default 0,
    tail_arrived bigint not null default 0,
    read_bytes bigint not null default 0,
    removed bigint not null default 0,
    removed_arrived bigint not null default 0,
    accepts_loss bigint not null default 0,
    gaps bigint not null default 0,
    dropped bigint not null default 0,
    hold text,
    unique (subscription, feed)
);

-- Records of a spool that arrived together, up to the ordinal `last`.
create table if not exists flowx.chunk (
    spool bigint not null,
    last bigint not null,
    arrived bigint not null,
    record_count bigint not null,
    bytes_through bigint not null,
    body {bytes} not null,
    primary key (spool, last)
);

-- What a feed needs in order to go on after its spool's tail, as JSON.
create table if not exists flowx.note (
    spool bigint not null,
    name text not null,
    body text not null,
    primary key (spool, name)
);

insert into flowx.migration (version) values (2) on conflict do nothing;

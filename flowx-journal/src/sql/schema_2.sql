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

-- The windows that finished in one commit, which was their first. They have no rows in `instance` or `log`.
create table if not exists flowx.bundle (
    seq {serial},
    subscription bigint not null,
    share bigint not null,
    resets bigint not null,
    flow_version text not null,
    first_start bigint not null,
    last_end bigint not null,
    window_count bigint not null,
    ended_at bigint not null,
    windows {bytes} not null,
    logs {bytes} not null
);
create index if not exists bundle_by_end on flowx.bundle (subscription, share, last_end);
create index if not exists bundle_by_age on flowx.bundle (subscription, ended_at, seq);

-- The latest run of each window of a trigger with `revisions`. `id` is that of its run on time.
-- `body` is what a correction builds on. The row goes once the checkpoint has reached `keep_until`.
create table if not exists flowx.revised (
    id {uuid} primary key,
    subscription bigint not null,
    share bigint not null,
    latest {uuid} not null,
    run text not null,
    revision bigint not null,
    records bigint not null,
    digest bigint not null,
    keep_until bigint not null,
    version text,
    body {bytes}
);
create index if not exists revised_by_age on flowx.revised (subscription, share, keep_until);

-- No row that was pruned from `revised` had a higher revision, so a recomputed window goes on from here.
create table if not exists flowx.revision_floor (
    subscription bigint primary key,
    revision bigint not null
);

-- Which run an instance is, unless it is its window's first and on time. An early instance has its bounds here alone.
create table if not exists flowx.revision (
    instance {uuid} primary key,
    run text not null,
    revision bigint not null,
    window_start bigint not null,
    window_end bigint not null
);

-- Late records that a lane has folded, until the share `share` makes a correction of them. `through` is JSON.
create table if not exists flowx.addition (
    seq {serial},
    subscription bigint not null,
    share bigint not null,
    window_id {uuid} not null,
    window_start bigint not null,
    window_end bigint not null,
    key text not null,
    lane bigint not null,
    through text not null,
    records bigint not null,
    digest bigint not null,
    version text not null,
    body {bytes} not null
);
create index if not exists addition_by_window on flowx.addition (window_id);
create index if not exists addition_by_end on flowx.addition (subscription, share, window_end);

-- The event ids of closed windows that still take corrections, many to a row.
create table if not exists flowx.closed_ids (
    seq {serial},
    subscription bigint not null,
    share bigint not null,
    first_time bigint not null,
    last_time bigint not null,
    keep_until bigint not null,
    body {bytes} not null
);
create index if not exists closed_ids_by_time on flowx.closed_ids (subscription, share, last_time);

-- A request to read event times again. `kind` is 'recompute' or 'resubmit' for its own subscription, and
-- 'restated' for those that read its events. `reason` limits a 'resubmit'.
create table if not exists flowx.repair (
    id {serial},
    subscription bigint not null,
    kind text not null,
    from_time bigint not null,
    to_time bigint not null,
    reason text,
    requested_at bigint not null
);
create index if not exists repair_by_subscription on flowx.repair (subscription);

-- How far one share has come with a repair. `body` is JSON.
create table if not exists flowx.repair_progress (
    repair bigint not null,
    subscription bigint not null,
    share bigint not null,
    has_ended bigint not null,
    body text not null,
    primary key (subscription, share, repair)
);

-- A recomputed window's events from before this revision are void. `window_half` is as in their stamps.
create table if not exists flowx.restated (
    window_half bigint primary key,
    revision bigint not null
);

-- The instances that an operator wants parked.
create table if not exists flowx.parking (
    instance {uuid} primary key
);

-- The record on which a fold has failed, as JSON. It is diverted once an operator has accepted that.
create table if not exists flowx.skip (
    subscription bigint not null,
    position text not null,
    is_accepted bigint not null,
    primary key (subscription, position)
);

insert into flowx.migration (version) values (2) on conflict do nothing;

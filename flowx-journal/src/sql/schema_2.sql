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
-- `state` is 'emits', 'ended' after a cutover or a deploy that dropped the event, or 'retired'.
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

insert into flowx.migration (version) values (2) on conflict do nothing;

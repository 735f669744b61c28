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

insert into flowx.migration (version) values (2) on conflict do nothing;

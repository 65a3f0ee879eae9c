-- One row. Every write raises it inside its own transaction, and instances poll it.
create table revision (
    number bigint not null
);
insert into revision values (0);

-- Hardware, models and pipelines, as their JSON. A null body marks a deletion, so that other
-- instances learn of it.
create table documents (
    kind text not null,
    name text not null,
    body text,
    revision bigint not null,
    primary key (kind, name)
);
create index on documents (revision);

-- The id is the revision that stored it, so a higher id is a newer upload.
create table uploads (
    id bigint primary key,
    created_at timestamptz not null default now(),
    measurements bigint not null,
    reverted boolean not null default false
);

-- Every run ever sent. A row holds a JSON array of up to 1,000 runs of one upload and profile,
-- because that is how they are written and read. An empty input means no input class.
create table measurements (
    upload bigint not null references uploads,
    part integer not null,
    model text not null,
    hardware text not null,
    input text not null,
    runs text not null,
    primary key (upload, part)
);
create index on measurements (model);

-- When the measurements of each model last changed.
create table measured_models (
    model text primary key,
    revision bigint not null
);

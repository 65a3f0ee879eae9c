-- One row. Each write numbers its samples from here and holds the row until it commits, so the
-- numbers are in the order of commits and a reader who follows them misses nothing.
create table telemetry_arrivals (
    latest bigint not null
);
insert into telemetry_arrivals values (0);

-- A GPU or MIG slice, as one source reports it: a scraped group, or what was posted.
create table telemetry_series (
    gpu text collate "C" not null,
    source text not null,
    labels jsonb not null,
    fields text[] not null,
    samples bigint not null,
    max_samples bigint not null,
    primary key (gpu, source)
) with (fillfactor = 50);

create table telemetry (
    gpu text collate "C" not null,
    at timestamptz not null,
    source text not null,
    arrival bigint not null,
    expires_at timestamptz not null,
    readings jsonb not null,
    primary key (gpu, at, source)
) with (autovacuum_vacuum_scale_factor = 0.05);
create index on telemetry (arrival);
create index on telemetry (expires_at);

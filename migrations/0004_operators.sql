-- The id is a digest of the key, which is a JSON object so that any part of it can be asked for.
create table operators (
    id text collate "C" primary key,
    key jsonb not null
);
create index on operators using gin (key jsonb_path_ops);

-- The id is a digest of the result, so that a file which is sent twice counts once.
create table operator_results (
    operator text collate "C" not null,
    id text collate "C" not null,
    duration_us double precision,
    error_code integer,
    measured_at timestamptz not null,
    primary key (operator, id)
);

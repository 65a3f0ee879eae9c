-- A pipeline's load and what ran, with one row for each hour since 1970. `samples` is a list that
-- src/store/samples.rs encodes. New ones are appended, and the last for a minute counts.
create table history (
    pipeline text not null references controllers on delete cascade,
    hour bigint not null,
    is_coarse boolean not null,
    samples bytea not null,
    primary key (pipeline, hour)
);

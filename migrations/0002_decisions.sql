-- The controller's state for each pipeline, as JSON. Every write names the version it replaces.
create table controllers (
    pipeline text primary key,
    version bigint not null,
    state text not null
);
create sequence controller_versions;

-- Each change of decision, with its inputs. Only the newest are kept.
create table decisions (
    pipeline text not null references controllers on delete cascade,
    sequence bigint not null,
    entry text not null,
    primary key (pipeline, sequence)
);

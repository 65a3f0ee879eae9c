-- Who does a recurring job, such as polling one pipeline: whoever first moves `until` on.
create table claims (
    kind text not null,
    name text not null,
    until timestamptz not null,
    primary key (kind, name)
) with (fillfactor = 50);

-- Lets an instance ask for exactly the states that were committed since it last looked.
alter table controllers add column written_by xid8 not null default pg_current_xact_id();
-- A state is rewritten every few seconds. Compressing it would cost more than writing it, and so
-- would keeping it out of line while it fits on a page.
alter table controllers alter column state set storage external;
alter table controllers set (toast_tuple_target = 8160, toast.autovacuum_vacuum_cost_delay = 0);

-- An upload and its parts are written and deleted together, and checking each part slows ingest.
alter table measurements drop constraint measurements_upload_fkey;

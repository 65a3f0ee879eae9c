-- Benchmarks are stored as measurements are. A row holds runs of one kind: `measurement` or
-- `benchmark`.
alter table measurements add column kind text not null default 'measurement';
alter table uploads add column benchmarks bigint not null default 0;

-- Most rows live for a moment, so the table is vacuumed after a fixed number of changes.
CREATE TABLE IF NOT EXISTS {schema}.messages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    lane text NOT NULL DEFAULT 'foreground',
    visible_at timestamptz NOT NULL DEFAULT now(),
    deliveries integer NOT NULL DEFAULT 0,
    body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
CREATE INDEX IF NOT EXISTS messages_visible ON {schema}.messages (lane, visible_at, id);

CREATE TABLE IF NOT EXISTS {schema}.dead_letters (
    id text PRIMARY KEY,
    place bigint GENERATED ALWAYS AS IDENTITY,
    cause bytea,
    body bytea NOT NULL
);

-- A trigger, so that whoever publishes needs only to insert a row.
CREATE OR REPLACE FUNCTION {schema}.announce_messages() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify(TG_TABLE_SCHEMA, lanes.lane) FROM (SELECT DISTINCT lane FROM added) AS lanes;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER announce AFTER INSERT ON {schema}.messages
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION {schema}.announce_messages();

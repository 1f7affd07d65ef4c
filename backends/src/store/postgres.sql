-- Keys sort by their bytes, as in every other store.
CREATE TABLE IF NOT EXISTS {schema}.records (
    path text COLLATE "C" PRIMARY KEY,
    write_id text NOT NULL,
    due_lane text,
    due_at bigint,
    body text NOT NULL,
    is_active boolean NOT NULL
);
CREATE INDEX IF NOT EXISTS records_active ON {schema}.records (path) WHERE is_active;
CREATE INDEX IF NOT EXISTS records_due ON {schema}.records (due_lane, due_at, path) WHERE due_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS {schema}.items (
    partition text COLLATE "C",
    sort text COLLATE "C",
    version text NOT NULL,
    expires_at bigint,
    body bytea NOT NULL,
    PRIMARY KEY (partition, sort)
);
CREATE INDEX IF NOT EXISTS items_expiry ON {schema}.items (expires_at) WHERE expires_at IS NOT NULL;

-- Does all the writes and returns true, or does none and returns false. Each array has an entry for each write.
CREATE OR REPLACE FUNCTION {schema}.commit_writes(
    kinds text[], partitions text[], keys text[], expected text[], versions text[], lanes text[], times bigint[], bodies bytea[],
    actives boolean[]
) RETURNS boolean LANGUAGE plpgsql
-- A connection keeps its plans, and one made while a table was small would go on reading all of it.
SET enable_seqscan = off
AS $$
DECLARE
    w record;
    expiring integer := 0;
BEGIN
    -- Every commit takes its locks in the same order, so that none waits in a circle.
    FOR w IN
        SELECT * FROM unnest(kinds, partitions, keys, expected, versions, lanes, times, bodies, actives)
            AS given (kind, partition, key, expected, version, lane, at, body, is_active)
        ORDER BY given.partition COLLATE "C", given.key COLLATE "C"
    LOOP
        CASE w.kind
        WHEN 'create record' THEN
            INSERT INTO {schema}.records VALUES (w.key, w.version, w.lane, w.at, convert_from(w.body, 'UTF8'), w.is_active)
            ON CONFLICT DO NOTHING;
        WHEN 'replace record' THEN
            UPDATE {schema}.records SET write_id = w.version, due_lane = w.lane, due_at = w.at, body = convert_from(w.body, 'UTF8'),
                is_active = w.is_active
            WHERE path = w.key AND write_id = w.expected;
        WHEN 'delete record' THEN
            DELETE FROM {schema}.records WHERE path = w.key AND write_id = w.expected;
        WHEN 'create item' THEN
            INSERT INTO {schema}.items VALUES (w.partition, w.key, w.version, w.at, w.body) ON CONFLICT DO NOTHING;
        WHEN 'replace item' THEN
            UPDATE {schema}.items SET version = w.version, expires_at = w.at, body = w.body
            WHERE partition = w.partition AND sort = w.key AND version = w.expected;
        WHEN 'put item' THEN
            INSERT INTO {schema}.items VALUES (w.partition, w.key, w.version, w.at, w.body)
            ON CONFLICT (partition, sort) DO UPDATE SET version = w.version, expires_at = w.at, body = w.body;
        WHEN 'add to item' THEN
            INSERT INTO {schema}.items AS counter VALUES (w.partition, w.key, w.version, NULL, w.body)
            ON CONFLICT (partition, sort) DO UPDATE SET version = w.version,
                body = convert_to((convert_from(counter.body, 'UTF8')::numeric + convert_from(w.body, 'UTF8')::numeric)::text, 'UTF8');
        WHEN 'delete item' THEN
            DELETE FROM {schema}.items WHERE partition = w.partition AND sort = w.key;
        WHEN 'check item' THEN
            PERFORM FROM {schema}.items WHERE partition = w.partition AND sort = w.key AND version = w.expected FOR SHARE;
        END CASE;
        IF NOT FOUND AND w.kind <> 'delete item' THEN
            RAISE serialization_failure;
        END IF;
        expiring := expiring + (w.kind LIKE '% item' AND w.at IS NOT NULL)::integer;
    END LOOP;
    -- Each item that will expire clears out a few that have, so no other task is needed.
    IF expiring > 0 THEN
        DELETE FROM {schema}.items WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {schema}.items WHERE expires_at < (extract(epoch FROM now()) * 1000)::bigint
            ORDER BY expires_at LIMIT 4 * expiring FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN true;
EXCEPTION WHEN serialization_failure OR deadlock_detected THEN
    RETURN false;
END $$;

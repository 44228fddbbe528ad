-- The `signature` of a batch holds one for each item, one after another.
ALTER TABLE sessions ADD batch_size integer;

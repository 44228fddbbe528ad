-- No host posts to a webhook before `paused_until`, which its target has asked for, or while `disabled_at` is set,
-- which is after a 410. Its deliveries stay pending meanwhile.
CREATE TABLE webhook_suspensions (
    webhook      text PRIMARY KEY,
    paused_until timestamptz,
    disabled_at  timestamptz
);

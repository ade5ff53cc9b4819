-- Redis 6 may be set to replicate a script's text, and then forbids a write after PTTL or TIME.
if redis.replicate_commands then
  redis.replicate_commands()
end

-- A proxy hides a restart, after which Redis may be back with old data. So behind one, an entry's
-- nonce is stamped with the run of the server that created it, and no other run uses the entry.
local function this_run()
  return assert(string.match(redis.call('INFO', 'server'), 'run_id:(%x%x%x%x%x%x%x%x)'))
end

local function stamp_of(entry)
  return string.sub(entry, 28, 35)
end


-- Returns each key's entry, first creating it if there is no sound one; false if Redis is full.
-- ARGV: the client's TTL in milliseconds (8 digits), the expiry to set, the attempt (16 hex digits),
-- 'stamped' if entries must be of this run, and the client's witnesses, the newest first.
local ttl = tonumber(ARGV[1])
local run = ARGV[4] == 'stamped' and this_run()
local known, newest = ARGV[5], string.sub(ARGV[5], 1, 16)
local entries = redis.call('MGET', unpack(KEYS))

-- The cluster client may resend this script. With the server's time in the nonce, a second
-- execution cannot bring back the nonce of an entry that was evicted in between.
local now = redis.call('TIME')
local stamp = run or string.format('%08x', now[1])
local micros = now[1] % 4096 * 1000000 + now[2]
local fresh = string.format('p %s %s%s%08x %s ', ARGV[1], ARGV[3], stamp, micros, newest)

for i, key in ipairs(KEYS) do
  -- An entry that lives longer than this client's TTL, or for ever, would break its promise.
  local life, witness = string.match(entries[i] or '', '^[pf] (%d+) %x+ (%x+) ')
  local sound = life and tonumber(life) <= ttl and redis.call('PTTL', key) >= 0
    and #witness == 16 and string.find(known, witness, 1, true)
  if not sound or (run and stamp_of(entries[i]) ~= run) then
    local reply = redis.pcall('SET', key, fresh, 'PX', ARGV[2])
    if reply.err and not string.find(reply.err, 'OOM ', 1, true) then
      return reply
    end
    entries[i] = not reply.err and fresh
  end
end
return entries

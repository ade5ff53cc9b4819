-- Returns each key's entry, first creating it if there is no sound one; false if Redis is full.
-- ARGV: the client's TTL in milliseconds (8 digits), the expiry to set, the attempt (16 hex digits).
local ttl = tonumber(ARGV[1])
local entries = redis.call('MGET', unpack(KEYS))

-- The cluster client may resend this script. With the server's time in the nonce, a second
-- execution cannot bring back the nonce of an entry that was evicted in between.
local now = redis.call('TIME')
local fresh = string.format('P %s %s%08x%08x ', ARGV[1], ARGV[3], now[1], now[2])

for i, key in ipairs(KEYS) do
  -- An entry that lives longer than this client's TTL, or for ever, would break its promise.
  local life = entries[i] and string.match(entries[i], '^[PF] (%d+) %x+ ')
  if not life or tonumber(life) > ttl or redis.call('PTTL', key) < 0 then
    local reply = redis.pcall('SET', key, fresh, 'PX', ARGV[2])
    if reply.err and not string.find(reply.err, 'OOM ', 1, true) then
      return reply
    end
    entries[i] = not reply.err and fresh
  end
end
return entries

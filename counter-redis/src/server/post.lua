-- Returns the slot's witness, its life and what is left of that, first posting the candidate if the
-- slot holds no sound one; nothing if Redis is full.
-- ARGV: the client's TTL in milliseconds (8 digits), the expiry to set, and the candidate.
local slot = KEYS[1]
local life, witness = string.match(redis.call('MGET', slot)[1] or '', '^(%d+) (%x+)$')
local left = redis.call('PTTL', slot)

-- A witness that lives longer than this client's TTL may be older than the client, and so known to
-- a copy of its database.
if life and #witness == 16 and tonumber(life) <= tonumber(ARGV[1])
    and left >= 0 and left <= tonumber(life) then
  return { witness, life, left }
end
local reply = redis.pcall('SET', slot, ARGV[1] .. ' ' .. ARGV[3], 'PX', ARGV[2])
if reply.err then
  return string.find(reply.err, 'OOM ', 1, true) and {} or reply
end
return { ARGV[3], ARGV[1], tonumber(ARGV[2]) }

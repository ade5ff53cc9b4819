-- Brings the entries that exist up to date, without extending their lives.
-- ARGV, two for each key: the reading ('' to evict), and the nonce that it fills ('' for none).
local entries = redis.call('MGET', unpack(KEYS))

for i, key in ipairs(KEYS) do
  local entry = entries[i]
  if entry then
    local reading, fills = ARGV[2 * i - 1], ARGV[2 * i]
    local state, header, nonce, version = string.match(entry, '^([PF])( %d+ (%x+) )(%d*)')
    local damaged = not state or (state == 'F' and #version ~= 20)
    -- Somebody else wrote a value that has no expiry; updating it would make it sound for ever.
    if reading == '' or damaged or redis.call('PTTL', key) < 0 then
      redis.call('DEL', key)
    else
      -- Versions compare as text of one width, because Lua's numbers round above 2^53.
      if version >= string.sub(reading, 1, 20) then
        reading = string.sub(entry, #header + 2)
      end
      local updated = (fills == nonce and 'F' or state) .. header .. reading
      -- A full Redis refuses SET but not DEL, and the old reading must not stay.
      if updated ~= entry and redis.pcall('SET', key, updated, 'KEEPTTL').err then
        redis.call('DEL', key)
      end
    end
  end
end
return 0

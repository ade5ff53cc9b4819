-- Brings the entries that exist up to date, without extending their lives.
-- ARGV, two for each key: the reading ('' to evict), and the nonce that it fills ('' for none).
-- Then the witnesses that vouch for the readings.
local entries = redis.call('MGET', unpack(KEYS))
local known = ARGV[#ARGV]

for i, key in ipairs(KEYS) do
  local entry = entries[i]
  if entry then
    local reading, fills = ARGV[2 * i - 1], ARGV[2 * i]
    local state, header, nonce, witness, version =
      string.match(entry, '^([pf])( %d+ (%x+) (%x+) )(%d*)')
    -- An entry of format 1 counts as damaged, so its readers never miss this write.
    local damaged = not state or (state == 'f' and #version ~= 20)
    -- Somebody else wrote a value that has no expiry; updating it would make it sound for ever.
    if reading == '' or damaged or redis.call('PTTL', key) < 0 then
      redis.call('DEL', key)
    else
      local kept, offered = string.sub(entry, #header + 2), string.sub(reading, 1, 20)
      -- The entry may be another database's, so it gets no value. It may as well be this one's, so
      -- it gets the version, below which it must not answer.
      if not string.find(known, witness, 1, true) then
        reading, fills = offered, ''
      end
      -- Versions compare as text of one width, because Lua's numbers round above 2^53.
      if version > offered or (version == offered and #kept > 20) then
        reading = kept
      end
      state = fills == nonce and 'f' or state
      local updated = state .. header .. reading
      -- A full Redis refuses SET but not DEL, and the old reading must not stay.
      if (state == 'f' and #reading <= 20)
          or (updated ~= entry and redis.pcall('SET', key, updated, 'KEEPTTL').err) then
        redis.call('DEL', key)
      end
    end
  end
end
return 0

-- Returns each key's entry, or false unless this run of the server created it.
local entries = redis.call('MGET', unpack(KEYS))
local run

for i, entry in ipairs(entries) do
  if entry then
    run = run or this_run()
    entries[i] = stamp_of(entry) == run and entry
  end
end
return entries


local function decide()
  if store and not meta[1] then return NO_STORE end
  if store and sub(meta[1], 1, 16) ~= store then return OTHER_STORE end
  for at, row in ipairs(each('HMGET', ROWS, row_names)) do
    if row ~= expected_rows[at] then return CHANGED end
  end
  for at, score in ipairs(each('ZMSCORE', ENTRIES, entry_names)) do
    if (not score) == expected_entries[at] then return CHANGED end
  end
  local kind = change and change[1]
  if is_leased(to_lease, 1) or (change and is_leased(change[2], kind == 'writes' and 2 or 1)) then
    return LEASED
  end
  for at, question in ipairs(reads) do found[at] = read(unpack(question)) end
  if not change then return DONE end

  local answer, is_counted = {}, true
  if kind == 'plan' then
    answer = apply_plan(unpack(change, 2))
    if not answer then return MISSED end
  elseif kind == 'part' then
    answer, is_counted = apply_part(unpack(change, 2))
  else
    puts, drops, inserts, deletes, to_index, to_unindex, is_counted = unpack(change, 2)
  end
  found[#found + 1], changes = answer, changes + (is_counted and 1 or 0)
  -- Written even if it is unchanged, so that the reply waits for the disk and the replicas.
  put(CHANGES, pack('>I8', changes))
  return DONE
end

local function renew_leases(names)
  local kept, is_changed = {}, #names > 0
  for name, lease in pairs(leases or {}) do
    if lease[1] ~= owner and math.abs(now - lease[2]) < LEASE_MS then kept[name] = lease else is_changed = true end
  end
  for _, name in ipairs(names) do kept[name] = { owner, now } end
  if next(kept) == nil then
    call('HDEL', ROWS, LEASES)
  elseif is_changed then
    call('HSET', ROWS, LEASES, cmsgpack.pack(kept))
  end
end

local status = decide()
if status == DONE and change then
  if #to_index + #to_unindex > 0 then update_index() end
  each('HDEL', ROWS, drops)
  each('HSET', ROWS, puts)
  each('ZREM', ENTRIES, deletes)
  each('ZADD', ENTRIES, inserts)
end
local taken = status == DONE and to_lease or {}
if #taken > 0 or (leases and (change or owner ~= ZERO)) then renew_leases(taken) end
return cmsgpack.pack(status, now, changes, floor, status == DONE and found or {})


-- Plans and parts of chunks. They need sums and comparisons, and do not know what a cap means.

local function carry(high, low)
  local rest = low % BASE
  return high + (low - rest) / BASE, rest
end

-- Rounding cannot change the sign of this difference.
local function is_below(a_high, a_low, b_high, b_low)
  return (a_high - b_high) * BASE + (a_low - b_low) < 0
end

-- Adds to a counter, and returns its row from before any raise. It returns nothing if the value would
-- overflow, or if `terms` do not hold. Those are the change of the held units, the five bounds, whether
-- the counter must exist, and what it is raised to.
local function add(name, row, delta_high, delta_low, versions, terms)
  local high, low, version_high, version_low, generation, stamp
  local held_high, held_low, charged = 0, 0, ZERO
  if row then
    high, low, version_high, version_low, generation, stamp = split(COUNTER, row)
    if #row > COUNTER_BYTES then held_high, held_low, charged = split(UNITS, row, COUNTER_BYTES + 1) end
  else
    high, low, generation, stamp, version_high, version_low = 0, 0, floor, now * 4 + 1, split('>I4I4', floor)
  end
  local absence = stamp % 2
  local is_new = absence == 1 and held_high == 0 and held_low == 0
  high, low, version_low = high + delta_high, low + delta_low, version_low + versions
  if low >= BASE then high, low = high + 1, low - BASE end
  if version_low >= BASE then version_high, version_low = version_high + 1, version_low - BASE end
  if high < -HALF or high >= HALF then return end
  if terms then
    held_high, held_low = carry(held_high + terms[1], held_low + terms[2])
    if is_below(high, low, terms[3], terms[4]) or is_below(terms[5], terms[6], high, low)
      or is_below(terms[7], terms[8], high + held_high, low + held_low)
      or is_below(held_high, held_low, terms[9], terms[10]) or is_below(terms[11], terms[12], held_high, held_low)
      or (terms[13] and absence == 1) then
      return
    end
  end
  row = pack(COUNTER, high, low, version_high, version_low, generation, stamp - absence)
  local units = ''
  if held_high ~= 0 or held_low ~= 0 or charged ~= ZERO then
    units = pack(UNITS, held_high, held_low, charged)
    row = row .. units
  end
  if terms and terms[14] then
    if is_below(high, low, terms[14], terms[15]) then high, low = terms[14], terms[15] end
    put(name, pack(COUNTER, high, low, version_high, version_low, generation, now * 4 + 2) .. units)
  else
    put(name, row)
  end
  if is_new then to_index[#to_index + 1] = name end
  return row
end

-- `members` has a counter's index and a member in turn. Tells whether each was as it had to be.
local function change_members(names, rows, members, joins)
  local entries = {}
  for at = 1, #members / 2 do
    local counter = members[2 * at - 1]
    entries[at] = '\0m' .. names[counter] .. '\0' .. sub(rows[counter], 17, 24) .. members[2 * at]
  end
  for at, score in ipairs(each('ZMSCORE', ENTRIES, entries)) do
    if (not score) ~= joins then return false end
    if joins then insert(entries[at]) else deletes[#deletes + 1] = entries[at] end
  end
  return true
end

-- Each has its counter's index, its id, its amount, its new state, whether expiry charges, and its life.
local function change_reservations(names, reservations)
  for _, reservation in ipairs(reservations) do
    local counter, id, amount, state, charges, life = unpack(reservation)
    local key, due = names[counter] .. '\0', pack('>I6', now + life)
    local name = '\0r' .. key .. id
    local old = call('HGET', ROWS, name)
    if state == '\0' then
      if old then return false end
      insert(name)
      insert('\0d' .. key .. due .. id)
    else
      if not old or sub(old, 1, 1) ~= '\0' or sub(old, 3, 10) ~= amount then return false end
      local deadline, count = sub(old, 11, 16), #deletes
      charges = sub(old, 2, 2)
      deletes[count + 1], deletes[count + 2] = name, '\0d' .. key .. deadline .. id
      deletes[count + 3] = '\0e\0' .. deadline .. key .. id
    end
    insert('\0e' .. state .. due .. key .. id)
    put(name, state .. charges .. amount .. due)
  end
  return true
end

-- Each has its life, the middle of its row, and eight numbers for each of its readings.
local function use_tokens(rows, names, tokens)
  for at, old in ipairs(each('HMGET', ROWS, names)) do
    if old then return false end
    local token = tokens[at]
    local expiry = pack('>I6', now + token[1])
    local record = expiry .. token[2]
    for first = 3, #token, 8 do
      local counter, units_high, units_low, least_high, least_low, freed_high, freed_low, versions =
        unpack(token, first, first + 7)
      local row, held_high, held_low = rows[counter], 0, 0
      local high, low, version_high, version_low = split(COUNTER, row)
      if #row > COUNTER_BYTES then held_high, held_low = split(UNITS, row, COUNTER_BYTES + 1) end
      high, low = carry(high - units_high, low - units_low)
      if is_below(high, low, least_high, least_low) then high, low = least_high, least_low end
      held_high, held_low = carry(held_high - freed_high, held_low - freed_low)
      record = record .. pack('>i4I4i4I4', high, low, held_high, held_low)
        .. pack('>I4I4', carry(version_high, version_low - versions)) .. '\1'
    end
    put(names[at], record)
    insert('\0f' .. expiry .. sub(names[at], 3))
  end
  return true
end

-- `sums` has the two halves of a delta, a number of versions and the terms, for each name.
local function apply_plan(names, sums, joins, leaves, reservations, token_names, tokens)
  local rows = each('HMGET', ROWS, names)
  for at = 1, #names do
    local last = 4 * at
    rows[at] = add(names[at], rows[at], sums[last - 3], sums[last - 2], sums[last - 1], sums[last])
    if not rows[at] then return end
  end
  return (#joins == 0 or change_members(names, rows, joins, true))
    and (#leaves == 0 or change_members(names, rows, leaves, false))
    and (#reservations == 0 or change_reservations(names, reservations))
    and (#tokens == 0 or use_tokens(rows, token_names, tokens))
    and rows
end

-- Also tells whether the part was new.
local function apply_part(names, deltas, mark_name, number)
  local old = call('HGET', ROWS, mark_name)
  local high, low = split('>I4I4', old or ZERO)
  if not is_below(high, low, split('>I4I4', number)) then return { old }, false end
  local rows, mark = each('HMGET', ROWS, names), { number, sub(old or ZERO, 1, 8) }
  for at = 1, #names do
    if not add(names[at], rows[at], deltas[2 * at - 1], deltas[2 * at], 1) then
      mark[#mark + 1] = pack('>I4', at - 1)
    end
  end
  mark = table.concat(mark)
  put(mark_name, mark)
  return { mark }, true
end

-- One request to one partition; `partitioned/port.rs` says what its parts mean.
--
-- KEYS[1] is the hash of rows. KEYS[2] is the sorted set of entries, which all score 0 and so sort as
-- bytes. ARGV[1] is the request in MessagePack, and so is the reply.
--
-- Redis does not roll a script back, so every write waits in a list until all checks have passed.
-- Lua's numbers are doubles, so a 64-bit integer is always two of them: its high and its low 32 bits.
local ROWS, ENTRIES = KEYS[1], KEYS[2]
local call, pack, split, sub, byte = redis.call, struct.pack, struct.unpack, string.sub, string.byte
local DONE, CHANGED, MISSED, LEASED, NO_STORE, OTHER_STORE = 0, 1, 2, 3, 4, 5
local BASE, HALF, ZERO = 2 ^ 32, 2 ^ 31, '\0\0\0\0\0\0\0\0'
local COUNTER, UNITS, COUNTER_BYTES = '>i4I4I4I4c8I6', '>i4I4c8', 30
local LEASE_MS, PAGE_BYTES, MOST_ARGUMENTS = 500, 1536, 4000
local CHANGES, LEASES, PAGE, FIRST_PAGE = '\0#changes', '\0#leases', '\0p', '\1'

local store, owner, row_names, expected_rows, entry_names, expected_entries, to_lease, reads, change =
  cmsgpack.unpack(ARGV[1])
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local meta = call('HMGET', ROWS, '\0#store', '\0#floor', CHANGES, LEASES)
local floor, changes = meta[2] or ZERO, meta[3] and split('>I8', meta[3]) or 0
local leases = meta[4] and cmsgpack.unpack(meta[4])
local found, puts, drops, inserts, deletes, to_index, to_unindex = {}, {}, {}, {}, {}, {}, {}

-- A command for any number of arguments, with its answers joined.
local function each(command, key, list)
  local count = #list
  if count <= MOST_ARGUMENTS then
    return count > 0 and call(command, key, unpack(list)) or {}
  end
  local all = {}
  for first = 1, count, MOST_ARGUMENTS do
    local some = call(command, key, unpack(list, first, math.min(first + MOST_ARGUMENTS - 1, count)))
    for at = 1, type(some) == 'table' and #some or 0 do all[first + at - 1] = some[at] end
  end
  return all
end

local function put(name, row)
  local count = #puts
  puts[count + 1], puts[count + 2] = name, row
end

local function insert(name)
  local count = #inserts
  inserts[count + 1], inserts[count + 2] = '0', name
end

local function is_leased(names, stride)
  for at = 1, leases and #names or 0, stride do
    local lease = leases[names[at]]
    -- A clock that is put back must not prolong a lease.
    if lease and lease[1] ~= owner and math.abs(now - lease[2]) < LEASE_MS then return true end
  end
end

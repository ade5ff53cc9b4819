
-- The index of counters. An entry for each would double what a counter takes, so their names are kept
-- in pages. A page is an entry, which is its lowest possible name, and a row with the names in any
-- order. Byte 255, which no UTF-8 has, comes before and after each.

local function page_of(name)
  return call('ZREVRANGEBYLEX', ENTRIES, '[' .. name, '[' .. FIRST_PAGE, 'LIMIT', 0, 1)[1]
end

local function names_on(page, into)
  for name in string.gmatch(page or '', '[^\255]+') do into[#into + 1] = name end
  return into
end

local function read_pages(from, to, count)
  local starts = call('ZRANGEBYLEX', ENTRIES, '[' .. page_of(from), '(' .. to, 'LIMIT', 0, count + 1)
  local names = {}
  for at = 1, math.min(#starts, count) do names_on(call('HGET', ROWS, PAGE .. starts[at]), names) end
  return names, starts[count + 1] or false
end

-- Lua's own `<` follows the server's locale.
local function is_before(a, b)
  local byte = string.byte
  for at = 1, math.min(#a, #b) do
    local x, y = byte(a, at), byte(b, at)
    if x ~= y then return x < y end
  end
  return #a < #b
end

-- Cuts at the higher of the two middle names, so that neither half is empty, and none has to be sorted.
local function halve(page)
  local names, low, high = names_on(page, {}), { '' }, { '' }
  local middle = math.floor(#names / 2)
  if middle == 0 then return page end
  local start = is_before(names[middle], names[middle + 1]) and names[middle + 1] or names[middle]
  for _, name in ipairs(names) do table.insert(is_before(name, start) and low or high, name) end
  return table.concat(low, '\255') .. '\255', start, table.concat(high, '\255') .. '\255'
end

local function update_index()
  local pages, starts = {}, {}
  local function open(name)
    local start = page_of(name)
    if not pages[start] then
      pages[start], starts[#starts + 1] = call('HGET', ROWS, PAGE .. start) or '\255', start
    end
    return start, pages[start]
  end
  for _, name in ipairs(to_index) do
    local start, page = open(name)
    pages[start] = page .. name .. '\255'
    if #page > PAGE_BYTES then
      local low, middle, high = halve(pages[start])
      if middle then
        pages[start], pages[middle], starts[#starts + 1] = low, high, middle
        call('ZADD', ENTRIES, '0', middle)
      end
    end
  end
  for _, name in ipairs(to_unindex) do
    local start, page = open(name)
    local first, last = string.find(page, '\255' .. name .. '\255', 1, true)
    if first then pages[start] = sub(page, 1, first) .. sub(page, last + 1) end
  end
  for _, start in ipairs(starts) do
    if #pages[start] == 1 and start ~= FIRST_PAGE then
      drops[#drops + 1], deletes[#deletes + 1] = PAGE .. start, start
    else
      put(PAGE .. start, pages[start])
    end
  end
end

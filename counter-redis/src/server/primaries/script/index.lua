
-- The index of counters. An entry for each would double what a counter takes, so their names are kept
-- in pages. A page is an entry, which is its lowest possible name, and a row with the names in any
-- order. Byte 255, which no UTF-8 has, comes before and after each.

local function page_of(name)
  return call('ZREVRANGEBYLEX', ENTRIES, '[' .. name, '[' .. FIRST_PAGE, 'LIMIT', '0', '1')[1]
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

-- Lua's own `<` follows the server's locale. The first `same` bytes are known to be equal.
local function is_before(a, b, same)
  for at = same + 1, #b do
    local x, y = byte(a, at), byte(b, at)
    if x ~= y then return not x or x < y end
  end
  return false
end

-- Writes a page, as several if it is too long. It cuts at the higher of the two middle names, so that
-- neither half is empty, and none has to be sorted.
local function put_pages(start, page)
  local names = #page > PAGE_BYTES and names_on(page, {})
  if not names or #names == 1 then return put(PAGE .. start, page) end
  local middle, shared, low, high = math.floor(#names / 2), names[1], { '' }, { '' }
  for _, name in ipairs(names) do
    if sub(name, 1, #shared) ~= shared then
      local same = 0
      while byte(name, same + 1) == byte(shared, same + 1) do same = same + 1 end
      shared = sub(shared, 1, same)
    end
  end
  local cut = names[is_before(names[middle], names[middle + 1], #shared) and middle + 1 or middle]
  for _, name in ipairs(names) do
    local half = is_before(name, cut, #shared) and low or high
    half[#half + 1] = name
  end
  -- Only a damaged page has a name twice, but the server must not loop on it.
  if #low == 1 then return put(PAGE .. start, page) end
  insert(cut)
  put_pages(start, table.concat(low, '\255') .. '\255')
  put_pages(cut, table.concat(high, '\255') .. '\255')
end

local function update_index()
  local pages, starts = {}, {}
  -- A page's text, and then the names to add to it.
  local function open(name)
    local start = page_of(name)
    if not pages[start] then
      pages[start], starts[#starts + 1] = { call('HGET', ROWS, PAGE .. start) or '\255' }, start
    end
    return pages[start]
  end
  for _, name in ipairs(to_index) do
    local page = open(name)
    page[#page + 1] = name .. '\255'
  end
  for _, name in ipairs(to_unindex) do
    local page = open(name)
    local first, last = string.find(page[1], '\255' .. name .. '\255', 1, true)
    if first then page[1] = sub(page[1], 1, first) .. sub(page[1], last + 1) end
  end
  for _, start in ipairs(starts) do
    local page = table.concat(pages[start])
    if #page == 1 and start ~= FIRST_PAGE then
      drops[#drops + 1], deletes[#deletes + 1] = PAGE .. start, start
    else
      put_pages(start, page)
    end
  end
end

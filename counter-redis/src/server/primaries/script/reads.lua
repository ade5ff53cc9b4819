
local function with_rows(names, into)
  local rows, count = each('HMGET', ROWS, names), #into
  for at = 1, #names do into[count + 2 * at - 1], into[count + 2 * at] = names[at], rows[at] end
  return into
end

local function read(kind, first, second, third)
  if kind == 'rows' then
    return each('HMGET', ROWS, first)
  elseif kind == 'entries' then
    return each('ZMSCORE', ENTRIES, first)
  elseif kind == 'members' then
    local rows = each('HMGET', ROWS, first)
    for at = 1, #first do
      second[at] = '\0m' .. first[at] .. '\0' .. (rows[at] and sub(rows[at], 17, 24) or floor) .. second[at]
    end
    return each('ZMSCORE', ENTRIES, second)
  elseif kind == 'listed' then
    local names = {}
    for at = 1, #first, 2 do
      local some = call('ZRANGEBYLEX', ENTRIES, '[' .. first[at], '(' .. first[at + 1], 'LIMIT', 0, second - #names)
      for _, name in ipairs(some) do names[#names + 1] = name end
      if #names == second then break end
    end
    return with_rows(names, {})
  elseif kind == 'count' then
    return { pack('>I8', call('ZLEXCOUNT', ENTRIES, '[' .. first, '(' .. second)) }
  end
  local names, next_page = read_pages(first, second, third)
  return with_rows(names, { next_page })
end

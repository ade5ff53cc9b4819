#!lua flags=allow-oom
-- Replaces a whole partition with an empty one, or with none. UNLINK frees its memory in the background.
--
-- ARGV has the names of the identity's row and of the first page, and then the identity that it expects and
-- the new one. An empty text stands for no partition. It answers 1 if the partition now has the new identity.
local name, first_page, old, new = unpack(ARGV)
local present = redis.call('HGET', KEYS[1], name) or ''
if present ~= old and present ~= new then return 0 end
if present ~= new and present ~= '' then
  if not redis.acl_check_cmd('unlink', KEYS[1], KEYS[2]) then
    return redis.error_reply('NOPERM a restore needs +unlink to clear what is there')
  end
  redis.call('UNLINK', KEYS[1], KEYS[2])
end
if new ~= '' then
  redis.call('HSET', KEYS[1], name, new)
  redis.call('ZADD', KEYS[2], '0', first_page)
end
return 1

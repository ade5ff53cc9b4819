-- The commands that the store's script needs on the key ARGV[1], and that this user may not send.
-- A script that met one halfway through its writes would not be rolled back.
local lacking = {}
for _, command in ipairs({
  { 'hget', 1 }, { 'hmget', 1 }, { 'hset', 2 }, { 'hdel', 1 }, { 'zadd', 2 }, { 'zrem', 1 }, { 'zmscore', 1 },
  { 'zlexcount', 2 }, { 'zrangebylex', 2 }, { 'zrevrangebylex', 2 },
}) do
  if not redis.acl_check_cmd(command[1], ARGV[1], unpack({ '0', '0' }, 1, command[2])) then
    lacking[#lacking + 1] = command[1]
  end
end
return lacking

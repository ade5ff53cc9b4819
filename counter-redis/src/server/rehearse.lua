-- Runs each command of the other scripts on a key that is absent, and so changes nothing.
-- Returns the first that fails and its error, as Redis's own message does not always name it.
-- Otherwise returns '', and what INFO says if ARGV[1] is 'report' and the server allows it.
local key = KEYS[1]
local commands = {
  { 'MGET', key }, { 'PTTL', key }, { 'DEL', key }, { 'SET', key, '', 'XX', 'KEEPTTL' }, { 'TIME' },
}

for _, command in ipairs(commands) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'OOM ', 1, true) then
    return { command[1], reply.err }
  end
end
local report = ARGV[1] == 'report' and redis.pcall('INFO')
return { '', type(report) == 'string' and report or '' }

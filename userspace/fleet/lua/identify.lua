-- Names the data and the process of the server that holds KEYS[1]. If either changes, writes may have been lost.
-- ARGV[3] is a name for data that has none. Some servers deny INFO; they are known by their data alone.
call('SET', KEYS[1], ARGV[3], 'NX')
local info = redis.pcall('INFO', 'server')
return {now, call('GET', KEYS[1]) .. (type(info) == 'string' and info:match('run_id:(%x+)') or '')}

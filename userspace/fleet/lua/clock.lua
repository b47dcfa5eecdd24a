#!lua
-- The start of every script. The line above has a server that is full or read-only refuse a script before it runs.
-- ARGV[1] is a time to use in place of the server's, or empty. ARGV[2] is the time at which the caller gives up.
-- Times are in microseconds. A reply starts with the time, negated if the script did nothing as it came too late.
local call, pack, unpackBytes = redis.call, struct.pack, struct.unpack
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local now = tonumber(ARGV[1])
if not now then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end
if now > tonumber(ARGV[2]) then
  return {-now}
end

local SECOND, DAY = 1000000, 86400000000

-- Lua would print a large number with an exponent.
local function digits(number)
  return string.format('%d', number)
end

-- Scripts compare times themselves. A key's expiry, in milliseconds, only frees its memory a minute later.
local function lifetime(span)
  return digits(max(ceil(span / 1000), 0) + 60000)
end

-- The box holds what every node keeps a copy of: penalties, pardons and orders. Each record has the version at which
-- it last changed, so a node catches up by asking for those after the last that it saw. A message only wakes it.
-- A pardon, or a withdrawn order, stays for as long as a node that was away could bring back what it ended.
local RECORDS, VERSIONS, ENDS, LATEST = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local LAYOUT, NEVER = '<i8i8i8i8i8', 2 ^ 62

local function read(id)
  local bytes = call('HGET', RECORDS, id)
  if not bytes then
    return nil
  end
  local _, written, since, ends, shedEnds, at = unpackBytes(LAYOUT, bytes)
  local step = max(written - now, 0) -- of the clock, backwards
  return {
    since = since - step, ends = ends - step, shedEnds = max(shedEnds - step, 0), text = bytes:sub(at),
    bytes = bytes, stepped = step > 0,
  }
end

local function inForce(id)
  local record = read(id)
  return record and now < record.ends and record or nil
end

local function encode(record, version)
  return pack(LAYOUT, version, now, record.since, record.ends, record.shedEnds) .. record.text
end

local function write(id, record, keepUntil)
  local version = call('INCR', LATEST)
  local bytes = encode(record, version)
  call('HSET', RECORDS, id, bytes)
  call('ZADD', VERSIONS, digits(version), id)
  call('ZADD', ENDS, 'GT', digits(keepUntil), id)
  return bytes
end

local function drop(...)
  call('HDEL', RECORDS, ...)
  call('ZREM', VERSIONS, ...)
  call('ZREM', ENDS, ...)
end

local function announce()
  call('PUBLISH', LATEST, '')
end

-- As threshold.Penalty.Merge.
local function merge(held, other)
  if not held then
    return other
  end
  local longer = other.ends > held.ends and other or held
  return {since = held.since, ends = longer.ends, shedEnds = max(held.shedEnds, other.shedEnds), text = longer.text}
end

-- A flood extends its penalty with every request, so only about one extension in 50 ms is announced.
local function penalise(id, before, after)
  if before and not before.stepped and after.ends == before.ends and after.shedEnds == before.shedEnds then
    return before.bytes
  end
  local bytes = write(id, after, after.ends)
  if not before or floor(after.ends / 50000) ~= floor(before.ends / 50000)
    or floor(after.shedEnds / 50000) ~= floor(before.shedEnds / 50000) then
    announce()
  end
  return bytes
end

local ops = {}

-- As threshold.Rule.Judge. The further arguments are each threshold's name, max and per.
function ops.judge(id, counts, penalty, shedAbove, shedQuiet, depth, memory, maxSenders, ...)
  local history, senders, sender = KEYS[5], KEYS[6], id:sub(2)
  local function earlier(n)
    return tonumber((call('LINDEX', history, digits(n - 1))))
  end
  if (earlier(1) or 0) > now + SECOND then
    call('DEL', history) -- the clock stepped back, and these would seem recent for as long
  end

  local before = inForce(id)
  local after, shedding, thresholds = before, before and now < before.shedEnds, {...}
  for i = 1, #thresholds, 3 do
    local at = earlier(thresholds[i + 1])
    if at and at > now - thresholds[i + 2] then
      after = merge(before, {since = now, ends = now + penalty, shedEnds = shedding and now + shedQuiet or 0, text = thresholds[i]})
      break
    end
  end
  if before and not shedding and shedAbove ~= '0' then
    local at = earlier(shedAbove)
    if at and at > now - SECOND and at >= before.since then
      after = merge(after, {ends = 0, shedEnds = now + shedQuiet})
    end
  end
  if counts == '0' then
    return {now, after and encode(after, 0) or false, 1}
  end

  local hasRoom = call('ZSCORE', senders, sender) or call('ZCARD', senders) < tonumber(maxSenders)
  if hasRoom then
    call('LPUSH', history, digits(now))
    call('LTRIM', history, '0', digits(depth - 1))
    call('PEXPIRE', history, lifetime(memory))
    call('ZADD', senders, digits(now + memory), sender)
  end
  return {now, after and penalise(id, before, after) or false, hasRoom and 1 or 0}
end

-- Times count from now. A penalty that began before the sender's pardon is old news.
function ops.impose(id, text, since, ends, shedEnds)
  local before, pardon = inForce(id), read('x' .. id:sub(2))
  local offered = {since = now + since, ends = now + ends, shedEnds = shedEnds == '' and 0 or now + shedEnds, text = text}
  if offered.ends <= now and not before or pardon and offered.since < pardon.since then
    return {now, false}
  end
  return {now, penalise(id, before, merge(before, offered))}
end

function ops.pardon(sender)
  local keepUntil, lifted = now + DAY, 0
  for _, id in ipairs({'p' .. sender, 'P' .. sender}) do
    local penalty = inForce(id)
    if penalty then
      keepUntil, lifted = max(keepUntil, penalty.ends), 1
    end
    drop(id)
  end
  call('DEL', KEYS[5])
  call('ZREM', KEYS[6], sender)
  write('x' .. sender, {since = now, ends = now, shedEnds = 0, text = ''}, keepUntil)
  announce()
  return {now, lifted}
end

function ops.put(id, text, span)
  local ends = min(now + span, NEVER)
  write(id, {since = now, ends = ends, shedEnds = 0, text = text}, ends)
  announce()
  return {now}
end

-- A node's copy of an order never replaces what the fleet knows.
function ops.offer(id, text, span)
  return read(id) and {now} or ops.put(id, text, span)
end

function ops.withdraw(id)
  if not inForce(id) then
    return {now, 0}
  end
  write(id, {since = now, ends = 0, shedEnds = 0, text = ''}, now + DAY)
  announce()
  return {now, 1}
end

function ops.changes(after, most)
  local ids = call('ZRANGE', VERSIONS, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0', most)
  return {now, ids, #ids > 0 and call('HMGET', RECORDS, unpack(ids)) or {}}
end

-- Counts id as present in a roll for a span, clears away some of what has ended, and returns how many are present.
function ops.attend(id, span)
  local roll, senders = KEYS[5], KEYS[6]
  call('ZADD', roll, digits(now + span), id)
  call('ZREMRANGEBYSCORE', roll, '-inf', digits(now))
  local idle = min(call('ZCOUNT', senders, '-inf', digits(now)), 20000)
  if idle > 0 then
    call('ZREMRANGEBYRANK', senders, '0', digits(idle - 1))
  end
  local ended = call('ZRANGE', ENDS, '-inf', digits(now - 60 * SECOND), 'BYSCORE', 'LIMIT', '0', '2000')
  if #ended > 0 then
    drop(unpack(ended))
  end
  return {now, call('ZCARD', roll)}
end

return ops[ARGV[3]](unpack(ARGV, 4))

-- Tokens are spread over a Cluster by their hashes and clients by their names, so each has calls of its own.
-- A token's key holds its expiry and its client. A client's key holds its tokens, scored by expiry.
local key, ops = KEYS[1], {}

-- Returns 0 if the client has a place for the token, and otherwise the wait for one.
function ops.reserve(hash, span, most)
  call('ZREMRANGEBYSCORE', key, '-inf', digits(now))
  local excess = call('ZCARD', key) - most
  if excess >= 0 and not call('ZSCORE', key, hash) then
    return {now, call('ZRANGE', key, digits(excess), digits(excess), 'WITHSCORES')[2] - now}
  end
  call('ZADD', key, digits(now + span), hash)
  call('PEXPIRE', key, lifetime(call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2] - now))
  return {now, 0}
end

function ops.release(hash)
  call('ZREM', key, hash)
  return {now}
end

-- Returns the client that had the token before.
function ops.put(client, span)
  local old = call('SET', key, pack('<i8', now + span) .. client, 'PX', lifetime(span), 'GET')
  return {now, old and old:sub(9) or ''}
end

-- A node's copy of a token never replaces the fleet's.
function ops.offer(client, span)
  return call('EXISTS', key) == 1 and {now} or ops.put(client, span)
end

-- Returns the client, and how long the token has left.
function ops.get()
  local bytes = call('GET', key)
  if not bytes then
    return {now, '', 0}
  end
  return {now, bytes:sub(9), unpackBytes('<i8', bytes) - now}
end

return ops[ARGV[3]](unpack(ARGV, 4))

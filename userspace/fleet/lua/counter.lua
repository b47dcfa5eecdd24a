-- The arithmetic of limit.Counter, which a differential test holds this to. A counter is a list. Its first item is
-- plan * 256 + shape. A quota goes on with (used, period) for three days and two months, the latest first.
local DAILY, MONTHLY, WINDOW, BUCKET = 1, 2, 3, 4
local FORM, AMOUNT, SINCE, PER, TOKENS = 1, 2, 3, 4, 5
local FIRST_DAY, LAST_DAY, FIRST_MONTH, LAST_MONTH = 2, 6, 8, 10
local QUOTA_LAYOUT, TIMED_LAYOUT = '<I4I5I3I5I3I5I3I5I3I5I3', '<I4i8i8i8i8'
local QUOTA_SIZE, TIMED_SIZE = 44, 36
local MAX_USED, MAX_PARTS = 2 ^ 40 - 1, 2 ^ 52
local THREE_DAYS, MONTH_AND_TWO_DAYS = '259200000', '2851200000'

-- Months since 1970, counted in years that start in March so that a leap day comes last.
local function monthOf(day)
  local era = floor((day + 719468) / 146097)
  local dayOfEra = day + 719468 - era * 146097
  local year = floor((dayOfEra - floor(dayOfEra / 1460) + floor(dayOfEra / 36524) - floor(dayOfEra / 146096)) / 365)
  local dayOfYear = dayOfEra - (365 * year + floor(year / 4) - floor(year / 100))
  return (era * 400 + year - 1970) * 12 + floor((5 * dayOfYear + 2) / 153) + 2
end

local today = floor(now / DAY)
local thisMonth = monthOf(today)

-- Reads a counter whose times count from origin, and brings it to now. The second result says that the clock has
-- stepped back, so that the counter must be saved.
local function decode(bytes, origin)
  if not bytes then
    return nil
  elseif #bytes == QUOTA_SIZE then
    return {unpackBytes(QUOTA_LAYOUT, bytes)}
  elseif #bytes ~= TIMED_SIZE then
    return nil
  end
  local form, amount, since, per, tokens = unpackBytes(TIMED_LAYOUT, bytes)
  local elapsed = now - (origin + since)
  if elapsed < 0 then
    return {form, amount, now, per, tokens}, true
  elseif form % 256 == BUCKET then
    return {form, max(amount - elapsed * tokens, 0), now, per, tokens}
  end
  return {form, elapsed < per and amount or 0, origin + since, per, tokens}
end

-- Writing in place is cheaper, and is for a counter whose end has not moved.
local function save(key, c, inPlace)
  local shape = c[FORM] % 256
  local bytes
  if shape <= MONTHLY then
    bytes = pack(QUOTA_LAYOUT, c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8], c[9], c[10], c[11])
  else
    bytes = pack(TIMED_LAYOUT, c[FORM], c[AMOUNT], c[SINCE], c[PER], c[TOKENS])
  end
  if inPlace then
    call('SETRANGE', key, '0', bytes)
  elseif shape <= MONTHLY then
    call('PSETEX', key, shape == DAILY and THREE_DAYS or MONTH_AND_TWO_DAYS, bytes)
  else
    call('PSETEX', key, lifetime(shape == WINDOW and c[SINCE] + c[PER] - now or c[AMOUNT] / c[TOKENS]), bytes)
  end
  return bytes
end

local function usedIn(c, first, last, period)
  for at = first, last, 2 do
    if c[at + 1] == period then
      return c[at], at
    end
  end
  return 0, last
end

local function addTo(c, first, last, period, cost)
  local count, found = usedIn(c, first, last, period)
  for at = found, first + 2, -2 do
    c[at], c[at + 1] = c[at - 2], c[at - 1]
  end
  count = count + cost
  c[first], c[first + 1] = count < MAX_USED and count or MAX_USED, period
end

-- ceil(parts * to / from), at most MAX_PARTS, by long multiplication: the product can be too large to be exact.
local function rescale(parts, to, from)
  local whole, fraction = floor(to / from), math.fmod(to, from)
  local quotient, rest = 0, 0
  for bit = 52, 0, -1 do
    quotient, rest = quotient * 2, rest * 2
    if parts >= 2 ^ bit then
      parts, quotient, rest = parts - 2 ^ bit, quotient + whole, rest + fraction
    end
    while rest >= from do
      quotient, rest = quotient + 1, rest - from
    end
    if quotient >= MAX_PARTS then
      return MAX_PARTS
    end
  end
  return quotient + min(rest, 1)
end

local function used(c, shape)
  if shape == DAILY then
    return (usedIn(c, FIRST_DAY, LAST_DAY, today))
  elseif shape == MONTHLY then
    return (usedIn(c, FIRST_MONTH, LAST_MONTH, thisMonth))
  elseif shape == BUCKET then
    return rescale(c[AMOUNT], 1, c[PER])
  end
  return c[AMOUNT]
end

-- Returns true if the counter's end stays as it was.
local function take(c, shape, cost)
  if shape <= MONTHLY and c[FIRST_DAY + 1] == today and c[FIRST_MONTH + 1] == thisMonth and c[FIRST_MONTH] + cost < MAX_USED then
    c[FIRST_DAY], c[FIRST_MONTH] = c[FIRST_DAY] + cost, c[FIRST_MONTH] + cost
    return true
  elseif shape <= MONTHLY then
    addTo(c, FIRST_DAY, LAST_DAY, today, cost)
    addTo(c, FIRST_MONTH, LAST_MONTH, thisMonth, cost)
  elseif shape == BUCKET then
    c[AMOUNT] = min(c[AMOUNT] + cost * c[PER], MAX_PARTS)
  elseif c[AMOUNT] == 0 then
    c[AMOUNT], c[SINCE] = cost, now
  else
    c[AMOUNT] = c[AMOUNT] + cost
    return true
  end
end

local function unused(shape, per, tokens)
  if shape <= MONTHLY then
    return {shape, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
  end
  return {shape, 0, now, per, tokens}
end

-- Returns c itself if it has these terms. Otherwise it returns a new counter, and true if that took over from c.
local function under(c, shape, per, tokens)
  if not c then
    return unused(shape, per, tokens)
  end
  local old = c[FORM] % 256
  if old == shape and (shape <= MONTHLY or c[PER] == per and c[TOKENS] == tokens) then
    return c
  end
  local new, carried = unused(shape, per, tokens), 0
  if old <= MONTHLY and shape <= MONTHLY then
    new = {shape, unpack(c, 2, 11)}
  elseif old ~= shape then
    carried = used(c, old)
  elseif shape == BUCKET then
    new[AMOUNT] = rescale(c[AMOUNT], per, c[PER])
  elseif now < c[SINCE] + per then
    new[AMOUNT], new[SINCE] = c[AMOUNT], c[SINCE]
  end
  take(new, shape, carried)
  return new, true
end

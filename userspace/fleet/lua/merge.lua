-- Merges a node's counter, ARGV[3], whose times count from now, into the fleet's, KEYS[1], and returns the result.
-- With a receipt, KEYS[2], the two are added, once. Without, the larger stands.
local receipt = KEYS[2]
local stored = call('GET', KEYS[1])
if receipt and not call('SET', receipt, '', 'NX', 'PX', MONTH_AND_TWO_DAYS) then
  return {now, stored}
end

local offered = decode(ARGV[3], now)
local c = decode(stored, 0)
if not c then
  return {now, save(KEYS[1], offered)}
end
local shape = c[FORM] % 256
offered = under(offered, shape, c[PER], c[TOKENS])

local function lacking(held, count)
  return receipt and count or max(count - held, 0)
end

local function mergePeriod(first, last, period)
  local count = lacking(usedIn(c, first, last, period), (usedIn(offered, first, last, period)))
  if count > 0 then
    addTo(c, first, last, period, count)
  end
end

if shape <= MONTHLY then
  mergePeriod(FIRST_DAY, LAST_DAY, today - 1)
  mergePeriod(FIRST_DAY, LAST_DAY, today)
  mergePeriod(FIRST_MONTH, LAST_MONTH, thisMonth)
elseif c[AMOUNT] == 0 then
  c[AMOUNT], c[SINCE] = offered[AMOUNT], offered[SINCE]
else
  c[AMOUNT] = min(c[AMOUNT] + lacking(c[AMOUNT], offered[AMOUNT]), MAX_PARTS)
end
return {now, save(KEYS[1], c)}

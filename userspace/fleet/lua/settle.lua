-- Settles a batch of demands in order, as limit.Demand.Settle does. KEYS are their counters, each read and written
-- once. ARGV[3] lists the distinct charges. ARGV[4] has, for each demand, its mode and its number of charges, then
-- for each of those the places of its key and its charge. The reply has the counters as they were, from which the
-- node works out waits and what is left.
local DOOMED, PEEK = 1, 2
local UNCHANGED, IN_PLACE, ANEW = 0, 1, 2
local byte = string.byte

local charges, at = {}, 1
while at <= #ARGV[3] do
  local form, allowed, cost, per, tokens, shadow, always, drawn
  form, allowed, cost, per, tokens, shadow, always, drawn, at = unpackBytes('<I4i8i8i8i8BBB', ARGV[3], at)
  charges[#charges + 1] = {
    form = form, shape = form % 256, cost = cost, spare = allowed - cost, per = per, tokens = tokens,
    shadow = shadow == 1, always = always == 1, drawn = drawn == 1,
  }
end

local stored = call('MGET', unpack(KEYS))
local counters, changed = {}, {}
for place = 1, #stored do
  local c, stepped = decode(stored[place], 0)
  counters[place], changed[place] = c or false, stepped and ANEW or UNCHANGED
end

local demands = ARGV[4]
local places, claims, drafts, converted, fits = {}, {}, {}, {}, {}
at = 1
while at <= #demands do
  local mode, count = byte(demands, at, at + 1)
  at = at + 2
  local admitted = mode ~= DOOMED
  for i = 1, count do
    local keyLow, keyHigh, chargeLow, chargeHigh = byte(demands, at, at + 3)
    at = at + 4
    local place, charge = keyLow + keyHigh * 256, charges[chargeLow + chargeHigh * 256]
    local shape = charge.shape
    local c, isConverted = under(counters[place], shape, charge.per, charge.tokens)
    local hasRoom
    if shape == BUCKET then
      hasRoom = c[AMOUNT] <= charge.spare * charge.per
    else
      hasRoom = used(c, shape) <= charge.spare
    end
    admitted = admitted and (hasRoom or charge.shadow)
    places[i], claims[i], drafts[i], converted[i], fits[i] = place, charge, c, isConverted or false, hasRoom
  end
  for i = 1, mode == PEEK and 0 or count do
    local charge, c = claims[i], drafts[i]
    local collects = fits[i] and charge.drawn and (admitted or charge.always)
    if collects or converted[i] then
      local place = places[i]
      local keepsEnd = collects and take(c, charge.shape, charge.cost) and not converted[i] and changed[place] ~= ANEW
      c[FORM], counters[place], changed[place] = charge.form, c, keepsEnd and IN_PLACE or ANEW
    end
  end
end

for place = 1, #stored do
  if changed[place] ~= UNCHANGED then
    save(KEYS[place], counters[place], changed[place] == IN_PLACE)
  end
end
return {now, stored}

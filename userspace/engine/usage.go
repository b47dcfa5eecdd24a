package engine

import (
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/policy"
)

// Usage is one counter, read under today's terms.
type Usage struct {
	limit.Key
	Terms   limit.Terms
	Used    int64
	Reset   clock.Micros // until Used is 0 again
	Counter limit.Counter
}

// Usage calls yield for each counter of the policy's limits, or for one organization's, until it returns false.
// It charges nothing. Counters that have run back to 0 are among them until they are swept.
func (e *Engine) Usage(now clock.Instant, org *limit.Name, yield func(Usage) bool) error {
	byName := make(map[string]*policy.Limit, len(e.Policy.Compiled))
	for i := range e.Policy.Compiled {
		byName[e.Policy.Compiled[i].Name] = &e.Policy.Compiled[i]
	}
	return e.Store.Counters(now, org, func(key limit.Key, counter limit.Counter) bool {
		of := byName[key.Limit]
		if of == nil || of.By != key.By {
			return true
		}
		tenant := e.Policy.TenantOfCounter(&key, &counter)
		terms := e.Terms(now, &tenant, of)
		counter.Advance(now, &terms)
		return yield(Usage{Key: key, Terms: terms, Used: counter.Used(now), Reset: counter.Reset(now), Counter: counter})
	})
}

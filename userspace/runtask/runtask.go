// Package runtask prices ECS RunTask calls by the Fargate tasks that they launch.
package runtask

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unsafe"

	"github.com/tidwall/gjson"
)

// MaxBody is the size of the largest body that Price reads.
const MaxBody = 1 << 20

const maxCount = 10

// Cost is what one call takes from each of Fargate's buckets.
type Cost struct{ Calls, OnDemand, Spot int64 }

var (
	errTooLarge   = errors.New("the RunTask body is larger than 1 MiB")
	errNotObject  = errors.New("the RunTask body must be a JSON object")
	errCount      = errors.New("count must be an integer from 1 to 10")
	errLaunchType = errors.New("launchType must be a string")
	errCluster    = errors.New("cluster must be a string")
	errStrategy   = errors.New("capacityProviderStrategy must be a list of objects")
	errBoth       = errors.New("give either launchType or capacityProviderStrategy, not both")
)

// Action returns the action that an X-Amz-Target header names.
func Action(xAmzTarget string) string {
	return strings.TrimSpace(xAmzTarget[strings.LastIndexByte(xAmzTarget, '.')+1:])
}

// IsRunTask reports whether an X-Amz-Target header names RunTask, in any letter case.
func IsRunTask(xAmzTarget string) bool { return strings.EqualFold(Action(xAmzTarget), "RunTask") }

// Price returns the cost of a RunTask call. defaults holds valid strategies by cluster name, for calls that name neither
// a launch type nor a strategy. An invalid call costs one call and no launch, and its error may be shown to the client.
func Price(body []byte, defaults map[string]Strategy) (Cost, error) {
	if len(body) > MaxBody {
		return Cost{Calls: 1}, errTooLarge
	}
	// Unlike gjson's, this check bounds nesting, at 10,000 levels.
	if !json.Valid(body) {
		return Cost{Calls: 1}, errNotObject
	}
	// Nothing that points into body outlives this call.
	call := gjson.Parse(unsafe.String(unsafe.SliceData(body), len(body)))
	var lenient reader
	cost, err := lenient.price(call, defaults)
	if err != nil {
		return Cost{Calls: 1}, err
	}
	if lenient.sawRespelling {
		// An upstream that minds case ignores "LAUNCHTYPE": "EC2", and may launch on Fargate by default.
		strict := reader{mindCase: true}
		if other, err := strict.price(call, defaults); err == nil && other.OnDemand+other.Spot > cost.OnDemand+cost.Spot {
			cost = Cost{Calls: 1, OnDemand: max(cost.OnDemand, other.OnDemand), Spot: max(cost.Spot, other.Spot)}
		}
	}
	return cost, nil
}

// A reader reads a body as one kind of upstream would.
type reader struct{ mindCase, sawRespelling bool }

func (r *reader) price(call gjson.Result, defaults map[string]Strategy) (Cost, error) {
	if !call.IsObject() {
		return Cost{}, errNotObject
	}
	var values [4]gjson.Result
	if err := r.pick(call, values[:], "count", "launchType", "capacityProviderStrategy", "cluster"); err != nil {
		return Cost{}, err
	}
	launchType, cluster := values[1], values[3]
	count, ok := integer(values[0], 1)
	switch {
	case !ok || count < 1 || count > maxCount:
		return Cost{}, errCount
	case !absent(launchType) && launchType.Type != gjson.String:
		return Cost{}, errLaunchType
	case !absent(cluster) && cluster.Type != gjson.String:
		return Cost{}, errCluster
	}
	strategy, err := r.appendStrategy(make(Strategy, 0, usualProviders), values[2])
	if err != nil {
		return Cost{}, err
	}
	// Decoders take an empty launch type for none, and some take digits for a position in the enumeration.
	hasLaunchType := strings.TrimSpace(launchType.Str) != ""
	switch {
	case hasLaunchType && len(strategy) > 0:
		return Cost{}, errBoth
	case hasLaunchType && !strings.ContainsFunc(launchType.Str, unicode.IsLetter):
		return Cost{Calls: 1, OnDemand: count}, nil
	case hasLaunchType:
		return Strategy{{Name: launchType.Str}}.price(count), nil
	case len(strategy) > 0:
		return strategy.price(count), nil
	}
	name := resourceName(cluster.Str)
	if name == "" {
		name = "default"
	}
	return defaults[name].price(count), nil
}

func (r *reader) appendStrategy(strategy Strategy, list gjson.Result) (Strategy, error) {
	if absent(list) {
		return strategy, nil
	}
	if !list.IsArray() {
		return nil, errStrategy
	}
	for _, item := range list.ForEach {
		if !item.IsObject() {
			return nil, errStrategy
		}
		var values [3]gjson.Result
		if err := r.pick(item, values[:], "capacityProvider", "base", "weight"); err != nil {
			return nil, err
		}
		if values[0].Str == "" {
			return nil, errNameless
		}
		base, baseOK := integer(values[1], 0)
		weight, weightOK := integer(values[2], 0)
		if !baseOK || !weightOK {
			return nil, errNegative
		}
		strategy = append(strategy, Provider{Name: values[0].Str, Base: base, Weight: weight})
	}
	return strategy, strategy.Validate()
}

// pick sets values[i] to the member of object called keys[i]. Upstreams differ on which of two such members counts.
func (r *reader) pick(object gjson.Result, values []gjson.Result, keys ...string) error {
	for name, value := range object.ForEach {
		for i, key := range keys {
			if name.Str != key {
				if r.mindCase || !strings.EqualFold(name.Str, key) {
					continue
				}
				r.sawRespelling = true
			}
			if values[i].Exists() {
				return fmt.Errorf("%s is given twice", key)
			}
			values[i] = value
		}
	}
	return nil
}

func absent(value gjson.Result) bool {
	return value.Type == gjson.Null || value.IsArray() && strings.TrimSpace(value.Raw[1:]) == "]"
}

func integer(value gjson.Result, ifAbsent int64) (int64, bool) {
	if absent(value) {
		return ifAbsent, true
	}
	n, err := strconv.ParseInt(value.Raw, 10, 64)
	return n, err == nil
}

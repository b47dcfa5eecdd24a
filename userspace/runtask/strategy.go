package runtask

import (
	"errors"
	"math/bits"
	"strings"
	"unicode"
)

// Provider is one entry of a capacity provider strategy.
type Provider struct {
	Name         string
	Base, Weight int64
}

// Strategy says how a call's tasks are shared among providers.
type Strategy []Provider

// usualProviders is as many as ECS takes. Longer strategies are priced too, on the heap.
const usualProviders = 20

var (
	errNameless = errors.New("every entry of a capacity provider strategy must name its provider")
	errNegative = errors.New("the base and weight of a capacity provider must be integers of 0 or more")
	errNoWeight = errors.New("at least one of several capacity providers must have a weight above 0")
)

// Validate says why tasks cannot be shared by the strategy. An empty one is valid, and stands for none.
func (s Strategy) Validate() error {
	weighted := false
	for _, provider := range s {
		if strings.TrimSpace(provider.Name) == "" {
			return errNameless
		}
		if provider.Base < 0 || provider.Weight < 0 {
			return errNegative
		}
		weighted = weighted || provider.Weight > 0
	}
	if len(s) > 1 && !weighted {
		return errNoWeight
	}
	return nil
}

// price shares count tasks: bases first, then by weight and largest remainder, the earlier entry on a tie.
func (s Strategy) price(count int64) Cost {
	var cost Cost
	switch len(s) {
	case 0:
		return Cost{Calls: 1, OnDemand: count}
	case 1:
		cost.add(s[0].Name, count)
		return cost
	}
	var total uint128
	for _, provider := range s {
		tasks := min(provider.Base, count)
		cost.add(provider.Name, tasks)
		count -= tasks
		total = total.plus(uint64(provider.Weight))
	}
	// A task is worth the total weight. Serving whoever is owed most hands out the whole shares, then the remainders.
	owed := make([]uint128, 0, usualProviders)
	for _, provider := range s {
		high, low := bits.Mul64(uint64(provider.Weight), uint64(count))
		owed = append(owed, uint128{high, low})
	}
	for range count {
		most := 0
		for i := range owed {
			if owed[most].less(owed[i]) {
				most = i
			}
		}
		owed[most] = owed[most].minusOrZero(total)
		cost.add(s[most].Name, 1)
	}
	return cost
}

func (c *Cost) add(provider string, tasks int64) {
	switch name := resourceName(provider); {
	case spells(name, "FARGATE"):
		c.Calls = 1
		c.OnDemand += tasks
	case spells(name, "FARGATESPOT"):
		c.Calls = 1
		c.Spot += tasks
	}
}

// resourceName returns the name at the end of an ARN, or a plain name.
func resourceName(text string) string {
	return strings.TrimSpace(text[strings.LastIndexByte(text, '/')+1:])
}

// spells reports whether the letters and digits of text are word, in any case. ECS reserves the names that begin with
// "fargate", so no other provider is mistaken for it.
func spells(text, word string) bool {
	for _, r := range text {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			continue
		}
		if word == "" || unicode.ToUpper(r) != rune(word[0]) {
			return false
		}
		word = word[1:]
	}
	return word == ""
}

// uint128 holds any sum of weights.
type uint128 struct{ high, low uint64 }

func (a uint128) less(b uint128) bool { return a.high < b.high || a.high == b.high && a.low < b.low }

func (a uint128) plus(b uint64) uint128 {
	low, carry := bits.Add64(a.low, b, 0)
	return uint128{a.high + carry, low}
}

func (a uint128) minusOrZero(b uint128) uint128 {
	if a.less(b) {
		return uint128{}
	}
	low, borrow := bits.Sub64(a.low, b.low, 0)
	return uint128{a.high - b.high - borrow, low}
}
